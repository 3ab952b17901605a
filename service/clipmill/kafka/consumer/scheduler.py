"""Decide how many jobs run, and which. Nothing else does. No I/O."""

from collections import deque
from collections.abc import Collection

from clipmill.kafka.consumer.partition import PartitionState, waiting_records
from clipmill.kafka.consumer.quarantine import SUSPECT, Quarantine

# Jobs that only wait for a retry hold next to nothing, so this many times `max_jobs` may be in flight with them.
_WAITING_ALLOWANCE = 8


class Scheduler:
    def __init__(self, max_jobs: int) -> None:
        self._max_jobs = max_jobs
        self._quarantine = Quarantine()
        self._served_last = -1

    def free_slots(self, in_flight: int, waiting: int) -> int:
        """How many more jobs may start. Of those in flight, `waiting` only wait for a retry."""
        return max(0, min(self._max_jobs + waiting, _WAITING_ALLOWANCE * self._max_jobs) - in_flight)

    def schedule(
        self, partitions: Collection[PartitionState], *, waiting: int = 0, blocked: bool = False, now: float
    ) -> None:
        """Claim what should start: suspects of a crash, else jobs that were started before, then new ones.

        `blocked` says that every job in flight waits for a store or the engine.
        """
        if self._quarantine.schedule(partitions, blocked=blocked, now=now):
            return
        slots = self.free_slots(sum(len(partition.claims) for partition in partitions), waiting)
        resumed = waiting_records(partitions, range(SUSPECT))[:slots]
        for _, offset, partition in resumed:
            partition.claim(offset)
        self._round_robin(partitions, slots - len(resumed))

    def _round_robin(self, partitions: Collection[PartitionState], slots: int) -> None:
        in_turn = sorted(partitions, key=lambda each: (each.partition <= self._served_last, each.partition))
        turns = deque((each, each.ledger.room()) for each in in_turn if each.unstarted)
        while slots and turns:
            state, room = turns.popleft()
            if room and state.unstarted:
                state.claim()
                slots -= 1
                self._served_last = state.partition
                turns.append((state, room - 1))
