"""Run leased records through the handler, one task each."""

import asyncio
from collections.abc import Callable

import structlog

from clipmill.concurrency import cancel
from clipmill.errors import Code, JobError, Stage
from clipmill.kafka.client.records import WAITING_SINCE_HEADER
from clipmill.kafka.consumer.deferral import DeferralCause
from clipmill.kafka.consumer.outcomes import Ending, job_of
from clipmill.kafka.consumer.partition import Lease
from clipmill.kafka.consumer.quarantine import POISON
from clipmill.kafka.consumer.scheduler import Waiting
from clipmill.pipeline.progress import Progress, Step
from clipmill.schema.failure import Failure
from clipmill.schema.parse import parse_job
from clipmill.services.handler import Handler

log = structlog.get_logger()


class JobRunner:
    def __init__(self, handler: Handler, finish: Callable[[Lease, Ending], None]) -> None:
        self._handler = handler
        self._finish = finish
        self._tasks: dict[Lease, asyncio.Task[None]] = {}
        self._progress: dict[Lease, Progress] = {}
        self._watch = asyncio.create_task(handler.watch())

    def waiting(self, *, blocked: bool) -> Waiting:
        idle = {lease: progress for lease, progress in self._progress.items() if progress.step is Step.BACKING_OFF}
        in_outage = {
            lease: DeferralCause(p.waiting_for, p.waiting_since or 0) for lease, p in idle.items() if p.waiting_for
        }
        return Waiting(idle.keys(), in_outage, blocked)

    def check(self) -> None:
        """Raises EngineDead, or whatever else has broken the handler."""
        for task in (self._watch, *self._tasks.values()):
            if task.done():
                task.result()

    async def run_only(self, leases: set[Lease]) -> None:
        """Stop the jobs whose leases have lapsed, then start the new ones."""
        lapsed = [self._tasks.pop(lease) for lease in self._tasks.keys() - leases]
        await cancel([task for task in lapsed if not task.done() or task.exception()])
        for lease in sorted(leases - self._tasks.keys(), key=lambda lease: lease.started_at):
            self._tasks[lease] = asyncio.create_task(self._run(lease))

    async def close(self) -> None:
        await cancel([self._watch, *self._tasks.values()])
        self._tasks.clear()

    async def _run(self, lease: Lease) -> None:
        waiting_since, submitted_at = lease.record.number(WAITING_SINCE_HEADER), lease.record.timestamp_ms / 1000
        progress = self._progress[lease] = Progress(waiting_since=waiting_since, submitted_at=submitted_at)
        try:
            self._finish(lease, await self._ending(lease, progress))
        finally:
            del self._progress[lease]

    async def _ending(self, lease: Lease, progress: Progress) -> Ending:
        try:
            job = parse_job(lease.record.value)
        except JobError as error:
            return Failure.of(job_of(lease.record), error)
        if lease.strikes >= POISON:
            reason = (
                f"a worker or its engine died {lease.strikes} times while running this job, also when it ran alone; "
                "try it with `clipmill label` before you replay it"
            )
            return Failure.of(job, JobError(Code.WORKER_CRASHED, Stage.WORKER, reason))
        if lease.strikes:
            log.info("running a job that was running when a worker died", job_id=job.id, strikes=lease.strikes)
        return await self._handler.handle(job, lease.record, progress)
