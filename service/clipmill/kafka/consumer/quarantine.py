"""Find the job that kills its worker, a poison message, without blaming the jobs that ran beside it. No I/O.

When a worker dies, each job that it was running gets a strike. One strike means nothing, since a node may simply have
been pre-empted. With two strikes a job is a suspect, and runs only beside a few other suspects. From three on it runs
alone. Healthy jobs finish on the way, so only a job that also kills three workers alone is called poison.
"""

from collections.abc import Collection

import structlog

from clipmill.kafka.consumer.partition import PartitionState, waiting_records

SUSPECT = 2
ALONE = 3
POISON = 6
_SUSPECTS_AT_ONCE = 8
_FIRST_DEFERRAL_SECONDS = 15.0
_LONGEST_DEFERRAL_SECONDS = 900.0  # sooner than a host's outage is forgotten, or it would never be given up

log = structlog.get_logger()


class Quarantine:
    def __init__(self) -> None:
        self._deferred_until = float("-inf")
        self._deferral = _FIRST_DEFERRAL_SECONDS

    def schedule(self, partitions: Collection[PartitionState], *, blocked: bool, now: float) -> bool:
        """Lease suspects, and return whether any is running. While one is, nothing else may run."""
        # A poison job is only dead-lettered, so it needs no slot.
        for _, offset, partition in waiting_records(partitions, range(POISON, 100)):
            partition.lease(offset)
        suspect = range(SUSPECT, POISON)
        running = [lease.strikes for each in partitions for lease in each.leases.values() if lease.strikes in suspect]
        if running and blocked:
            # A suspect whose store is down must neither idle the worker nor get strikes for other deaths.
            log.warning("suspects wait for a store or the engine; trying them later", seconds=self._deferral)
            _put_back(partitions, suspect)
            self._deferred_until = now + self._deferral
            self._deferral = min(2 * self._deferral, _LONGEST_DEFERRAL_SECONDS)
            return False
        waiting = waiting_records(partitions, suspect) if now >= self._deferred_until else []
        if not (running or waiting):
            return False
        # Waiting for the others to finish would let one slow job idle the whole worker.
        _put_back(partitions, range(SUSPECT))
        for strikes, offset, partition in waiting:
            if len(running) >= (1 if max([strikes, *running]) >= ALONE else _SUSPECTS_AT_ONCE):
                break
            running.append(partition.lease(offset).strikes)
        return True


def _put_back(partitions: Collection[PartitionState], strikes: range) -> None:
    for partition in partitions:
        for lease in [lease for lease in partition.leases.values() if lease.strikes in strikes]:
            partition.put_back(lease)
