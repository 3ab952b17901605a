"""The partitions of one topic of jobs that this worker owns: adopting them, reading ahead, and facing gaps."""

import time
from collections.abc import Callable

import structlog

from clipmill.errors import ConfigError
from clipmill.kafka.client.connection import BrokerError
from clipmill.kafka.client.member import Member
from clipmill.kafka.client.partitions import OutOfRange, PartitionReader, PollFailed
from clipmill.kafka.consumer.ledger import disowns
from clipmill.kafka.consumer.partition import PartitionState, Priority
from clipmill.kafka.outages import Gap
from clipmill.settings.kafka import KafkaSettings

PAUSE_SECONDS = 0.5
_LAG_SECONDS = 10

log = structlog.get_logger()


class JobsLost(ConfigError):
    """The group's offset is no longer in the log, and only the operator can say how to go on."""


class TopicConsumer:
    def __init__(
        self, settings: KafkaSettings, reader: PartitionReader, priority: Priority, on_gap: Callable[[Gap], None]
    ) -> None:
        self.reader = reader
        self.partitions: dict[int, PartitionState] = {}
        self._settings = settings
        self.priority = priority
        self._on_gap = on_gap
        self._log_ends: dict[int, int] = {}
        self._log_ends_at = float("-inf")

    def poll(self, seconds: float) -> bool:
        """Read ahead, and return whether that worked. Raises a ClipmillError if the worker cannot go on."""
        self.reader.fetch_only({number for number, state in self.partitions.items() if state.wants_records})
        try:
            records = self.reader.poll(seconds)
        except PollFailed as failure:
            log.warning("a poll failed", topic=self.reader.topic, error=str(failure))
            self.seek_again()
            if isinstance(failure, OutOfRange):
                self._face_gap(failure)
            time.sleep(PAUSE_SECONDS)
            return False
        for number, state in self.partitions.items():
            state.receive(records.get(number, ()), self.reader.position(number))
        return True

    def seek_again(self) -> None:
        for number, state in self.partitions.items():
            self.reader.seek(number, state.position)

    def adopt(self, numbers: set[int], member: Member) -> None:
        """Take up those that are new, from the group's commits. Raises BrokerError."""
        topic = self.reader.topic
        for number in sorted(numbers - {*self.partitions}):
            commit = member.committed((topic, number))
            if commit is not None and disowns(commit):
                log.warning("ignoring metadata that is not this commit's ledger", partition=number, **commit._asdict())
            start = self.reader.log_start(number) if commit is None else 0
            if start:
                self._report_gap(number, 0, start, "were deleted before this group first read them")
            state = self.partitions[number] = PartitionState(number, commit, start, topic, self.priority)
            self.reader.seek(number, state.position)
            self._log_ends_at = float("-inf")
            note = log.info if self.priority is Priority.NORMAL else log.debug
            note(
                "partition adopted",
                topic=topic,
                partition=number,
                offset=state.position,
                pending=len(state.ledger.pending),
            )
        if self.partitions and time.monotonic() - self._log_ends_at > _LAG_SECONDS:
            self._log_ends_at = time.monotonic()
            self._log_ends = self.reader.log_ends(self.partitions)

    @property
    def unread(self) -> int:
        """Offsets that have not been started, a few seconds old."""
        return sum(max(0, self._log_ends.get(n, 0) - state.ledger.end) for n, state in self.partitions.items())

    @property
    def awaits_records(self) -> bool:
        """Whether a partition has records that are known of, and none in hand."""
        return any(not s.unstarted and s.position < self._log_ends.get(n, 0) for n, s in self.partitions.items())

    def _face_gap(self, gap: OutOfRange) -> None:
        try:
            start = self.reader.log_start(gap.partition)
        except BrokerError:
            return  # The next fetch finds the gap again.
        where = f"partition {gap.partition} of {self.reader.topic}"
        if gap.offset >= start:
            raise JobsLost(f"the group is at offset {gap.offset} of {where}, past its end; reset the group's offsets")
        if not self._settings.accept_lost_jobs:
            raise JobsLost(
                f"offsets {gap.offset} to {start - 1} of {where} were deleted before all their jobs were done. "
                "Raise the topic's retention, set kafka.accept_lost_jobs=true to go on without them, "
                "and find them with `clipmill reconcile`"
            )
        self._report_gap(gap.partition, gap.offset, start, "were deleted before all their jobs were done")
        self.partitions[gap.partition].receive((), start)
        self.reader.seek(gap.partition, start)

    def _report_gap(self, partition: int, start: int, stop: int, what: str) -> None:
        where = f"offsets {start} to {stop - 1} of partition {partition} of {self.reader.topic}"
        log.error("jobs were lost", error=f"{where} {what}; find them with `clipmill reconcile`")
        self._on_gap(Gap(topic=self.reader.topic, partition=partition, start=start, stop=stop))
