"""Decide how many jobs run, which run first, and which are deferred. Nothing else does. No I/O."""

from collections import deque
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass, field

from clipmill.kafka.client.records import WAITING_SINCE_HEADER, Record
from clipmill.kafka.consumer.deferral import DeferralCause
from clipmill.kafka.consumer.ledger import METADATA_LIMIT
from clipmill.kafka.consumer.partition import Lease, PartitionState, Priority, waiting_records
from clipmill.kafka.consumer.quarantine import SUSPECT, Quarantine

# Jobs that only wait hold next to nothing, so many more than `max_jobs` may be in flight. In units of `max_jobs`:
_MOST_IN_FLIGHT = 8
_MOST_IN_OUTAGES = 4  # beyond this they are deferred at once
_MOST_TO_RESUME = 2  # up to this, deferred jobs are started again
_SHORTEST_DEFERRAL_SECONDS = 600
_SHORTEST_RETURN_SECONDS = 5  # time for a try of its own, without which a job is never given up
# Once urgent jobs have kept the backlog waiting for so long, it gets one start in ten.
_STARVATION_SECONDS = 60
_BACKLOG_SHARE = 0.1


@dataclass(frozen=True)
class Waiting:
    """The leased jobs that are not at work."""

    jobs: Collection[Lease] = ()
    """Those that wait for a retry or for an outage to end."""
    in_outage: Mapping[Lease, DeferralCause] = field(default_factory=dict)
    """Those of them whose source is down."""
    blocked: bool = False
    """Whether every job in flight waits for a store or the engine."""

    def among(self, leases: Container[Lease]) -> "Waiting":
        in_outage = {lease: outage for lease, outage in self.in_outage.items() if lease in leases}
        return Waiting([lease for lease in self.jobs if lease in leases], in_outage, self.blocked)


class Scheduler:
    def __init__(self, max_jobs: int, defer_seconds: float = 60, metadata_limit: int = METADATA_LIMIT) -> None:
        self._metadata_limit = metadata_limit
        self._max_jobs = max_jobs
        self._defer_seconds = defer_seconds
        self._quarantine = Quarantine()
        self._served_last = ("", -1)
        self._backlog_waits_since: float | None = None
        self._backlog_credit = 0.0

    def free_slots(self, in_flight: int, waiting: int) -> int:
        """How many more jobs may start. Of those in flight, `waiting` only wait."""
        return max(0, min(self._max_jobs + waiting, _MOST_IN_FLIGHT * self._max_jobs) - in_flight)

    def to_defer(self, partitions: Collection[PartitionState], waiting: Waiting, now: float) -> list[Lease]:
        """The jobs that have waited long enough, or that would keep others from starting. A copy loses its strikes."""
        if not waiting.in_outage:
            return []
        full = {
            each.place
            for each in partitions
            if each.priority is not Priority.DEFERRED and not each.ledger.room(self._metadata_limit)
        }
        leases = sorted((lease for lease in waiting.in_outage if lease.strikes < SUSPECT), key=lambda c: c.started_at)
        resumed = {each.place for each in partitions if each.priority is Priority.DEFERRED}

        def must_go(rank: int, lease: Lease) -> bool:
            place, seconds = (lease.record.topic, lease.record.partition), now - lease.started_at
            crowded = rank >= _MOST_IN_OUTAGES * self._max_jobs or place in full
            if place in resumed and seconds < _SHORTEST_RETURN_SECONDS:
                return False
            return crowded or seconds >= self._defer_seconds

        return [lease for rank, lease in enumerate(leases) if must_go(rank, lease)]

    def schedule(self, partitions: Collection[PartitionState], waiting: Waiting | None = None, *, now: float) -> None:
        """Lease what should start: suspects of a crash; else jobs started before, then urgent ones, then the rest.

        `now` is Unix time.
        """
        waiting = waiting or Waiting()
        suspects = (lease for each in partitions for lease in each.leases.values() if lease.strikes >= SUSPECT)
        blocked = waiting.blocked or all(lease in waiting.in_outage for lease in suspects)
        if self._quarantine.schedule(partitions, blocked=blocked, now=now):
            return
        slots = self.free_slots(sum(len(partition.leases) for partition in partitions), len(waiting.jobs))
        for _, offset, partition in waiting_records(partitions, range(SUSPECT))[:slots]:
            partition.lease(offset)
            slots -= 1
        may_resume = len(waiting.in_outage) < _MOST_TO_RESUME * self._max_jobs

        def is_due(state: PartitionState) -> bool:
            return state.priority is not Priority.DEFERRED or may_resume or _is_overdue(state.unstarted[0], now)

        urgent = [each for each in partitions if each.priority is Priority.URGENT and each.unstarted]
        backlog = [each for each in partitions if each.priority is not Priority.URGENT and each.unstarted]
        slots -= self._round_robin(backlog, self._backlog_slots(slots, bool(urgent and backlog), now), is_due)
        slots -= self._round_robin(urgent, slots, is_due)
        self._round_robin(backlog, slots, is_due)

    def _backlog_slots(self, slots: int, passed_over: bool, now: float) -> int:
        """How many slots the backlog gets ahead of urgent jobs."""
        if not passed_over:
            self._backlog_waits_since = None
        elif self._backlog_waits_since is None:
            self._backlog_waits_since = now
        elif now - self._backlog_waits_since >= _STARVATION_SECONDS:
            share, self._backlog_credit = divmod(self._backlog_credit + slots * _BACKLOG_SHARE, 1)
            return int(share)
        return 0

    def _round_robin(
        self, partitions: Collection[PartitionState], slots: int, is_due: Callable[[PartitionState], bool]
    ) -> int:
        """Returns how many records it leased."""
        in_turn = sorted(partitions, key=lambda each: (each.place <= self._served_last, each.place))
        turns, leased = deque((each, each.ledger.room(self._metadata_limit)) for each in in_turn if slots), 0
        while leased < slots and turns:
            state, room = turns.popleft()
            if room and state.unstarted and is_due(state):
                state.lease()
                leased += 1
                self._served_last = state.place
                turns.append((state, room - 1))
        return leased


def _is_overdue(deferred: Record, now: float) -> bool:
    """Jobs of a source that stays down must not hide those behind them. Each new copy waits half as long again."""
    deferred_at = deferred.timestamp_ms / 1000
    waited_before = deferred_at - (deferred.number(WAITING_SINCE_HEADER) or deferred_at)
    return now - deferred_at >= max(_SHORTEST_DEFERRAL_SECONDS, waited_before / 2)
