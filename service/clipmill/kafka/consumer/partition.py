"""One partition, for as long as this worker owns it. No I/O."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import islice

from clipmill.kafka.client.records import Commit, Record
from clipmill.kafka.consumer.ledger import Ledger
from clipmill.kafka.consumer.outcomes import Ending

_READ_AHEAD = 256
# Kafka expires the commits of a topic that the group does not subscribe to, such as the urgent one, by their age.
_RECOMMIT_SECONDS = 3600
_CHECKPOINT_SECONDS = 300


class Priority(Enum):
    URGENT = auto()
    NORMAL = auto()
    DEFERRED = auto()


@dataclass(eq=False)
class Lease:
    """The right to run one record, once. It lapses when the job is put back or its partition is lost."""

    record: Record
    strikes: int
    started_at: float = field(default_factory=time.monotonic)
    recorded: bool = False
    """Whether a commit shows it as running. Until then it must not run, or a crash would leave no strike."""


class PartitionState:
    def __init__(
        self,
        partition: int,
        commit: Commit | None,
        log_start: int = 0,
        topic: str = "",
        priority: Priority = Priority.NORMAL,
        topic_id: str = "",
    ) -> None:
        self.partition = partition
        self.place = (topic, partition)
        self.priority = priority
        self.topic_id = topic_id
        self.leaving = False
        self.exact: bool | None = None
        """Whether the last checkpoint is the ledger as it is committed. None if that is unknown."""
        self._checkpoint_at = time.monotonic()
        self._confirmed_at = time.monotonic() if priority is Priority.NORMAL else float("-inf")
        self.ledger = Ledger.inherit(commit) if commit else Ledger(log_start)
        self.committed = commit
        """What the broker holds, as far as we know."""
        self.position = self.ledger.commit().offset
        """The next offset to fetch."""
        self.unstarted: deque[Record] = deque()
        """Fetched records beyond the ledger's end."""
        self.waiting: dict[int, Record] = {}
        """Fetched records that are pending and not running: inherited, or put back."""
        self.leases: dict[int, Lease] = {}
        self.unsent: list[tuple[Record, Ending]] = []
        """Outcomes that the ledger counts as finished. They must go with its next commit."""

    @property
    def wants_records(self) -> bool:
        return len(self.unstarted) < _READ_AHEAD

    @property
    def has_news(self) -> bool:
        stale = time.monotonic() - self._confirmed_at > _RECOMMIT_SECONDS
        unsaved = not self.exact and (self.leaving or time.monotonic() - self._confirmed_at > _CHECKPOINT_SECONDS)
        return stale or unsaved or self._has_changed or any(not lease.recorded for lease in self.leases.values())

    @property
    def _has_changed(self) -> bool:
        return self.ledger.commit() != self.committed

    def checkpoint_due(self, *, atomic: bool) -> bool | None:
        """Whether the checkpoint that goes with the next commit is exact, or None if it needs none.

        An exact one is written on leaving and after a quiet while. The next change takes it back.
        """
        exact = not self._has_changed or (self.leaving and atomic)
        old = time.monotonic() - self._checkpoint_at > _CHECKPOINT_SECONDS
        return exact if exact or old or self.exact is not False else None

    @property
    def foremost(self) -> list[Record]:
        """The pending records in hand, and the next one to start."""
        return [*(lease.record for lease in self.leases.values()), *self.waiting.values(), *islice(self.unstarted, 1)]

    def receive(self, records: Iterable[Record], position: int) -> None:
        """Take the next records of the log, and the position that the fetch has reached."""
        for record in records:
            if record.offset >= self.ledger.end:
                self.unstarted.append(record)
            elif record.offset in self.ledger.pending and record.offset not in self.leases:
                self.waiting[record.offset] = record
        self.position = position
        self.ledger.pass_over(self.unstarted[0].offset if self.unstarted else position, {*self.waiting, *self.leases})

    def lease(self, offset: int | None = None) -> Lease:
        """Lease a waiting record, or by default the next unstarted one."""
        record = self.unstarted.popleft() if offset is None else self.waiting.pop(offset)
        self.ledger.start(record.offset)
        self.leases[record.offset] = Lease(record, self.ledger.pending[record.offset])
        return self.leases[record.offset]

    def put_back(self, lease: Lease) -> None:
        del self.leases[lease.record.offset]
        self.ledger.put_back(lease.record.offset)
        self.waiting[lease.record.offset] = lease.record

    def finish(self, lease: Lease, outcome: Ending) -> None:
        """The outcome of a lapsed lease is dropped: the record is, or will be, somebody's again."""
        if self.leases.get(lease.record.offset) is lease:
            del self.leases[lease.record.offset]
            self.ledger.finish(lease.record.offset)
            self.unsent.append((lease.record, outcome))

    def end_unrun(self, ending_of: Callable[[Record], Ending | None], most: int) -> int:
        """End records in hand, for which there is such an ending, without running them further. Returns how many."""
        before = len(self.unsent)
        for record in [*self.waiting.values(), *(lease.record for lease in self.leases.values())]:
            if ending := ending_of(record):
                self.finish(self.leases.get(record.offset) or self.lease(record.offset), ending)
        while self.unstarted and len(self.unsent) - before < most and (ending := ending_of(self.unstarted[0])):
            self.finish(self.lease(), ending)
        return len(self.unsent) - before

    def confirm(self, exact: bool | None = None) -> None:
        """The broker has the ledger as it stands, and the outcomes with it, and any checkpoint."""
        if exact is not None:
            self.exact, self._checkpoint_at = exact, time.monotonic()
        self.committed = self.ledger.commit()
        self._confirmed_at = time.monotonic()
        self.unsent.clear()
        for lease in self.leases.values():
            lease.recorded = True


def waiting_records(partitions: Iterable[PartitionState], strikes: range) -> list[tuple[int, int, PartitionState]]:
    """Strikes, offset and partition. Fewest strikes first, so an engine that always dies spreads its strikes thinly."""
    waiting = [(each.ledger.pending[offset], offset, each) for each in partitions for offset in each.waiting]
    return sorted((entry for entry in waiting if entry[0] in strikes), key=lambda entry: entry[:2])
