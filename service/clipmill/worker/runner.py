"""Run claimed records through the handler, one task each."""

import asyncio
from collections.abc import Callable

import structlog

from clipmill.concurrency import cancel
from clipmill.errors import Code, JobError, Stage
from clipmill.kafka.client.records import WAITING_SINCE_HEADER
from clipmill.kafka.consumer.deferral import Outage
from clipmill.kafka.consumer.outcomes import Ending, job_of
from clipmill.kafka.consumer.partition import Claim
from clipmill.kafka.consumer.quarantine import POISON
from clipmill.kafka.consumer.scheduler import Waiting
from clipmill.messages import Failure, parse_job
from clipmill.pipeline.progress import Progress, Step
from clipmill.worker.handler import Handler

log = structlog.get_logger()


class JobRunner:
    def __init__(self, handler: Handler, finish: Callable[[Claim, Ending], None]) -> None:
        self._handler = handler
        self._finish = finish
        self._tasks: dict[Claim, asyncio.Task[None]] = {}
        self._progress: dict[Claim, Progress] = {}
        self._watch = asyncio.create_task(handler.watch())

    def waiting(self, *, blocked: bool) -> Waiting:
        idle = {claim: progress for claim, progress in self._progress.items() if progress.step is Step.BACKING_OFF}
        in_outage = {claim: Outage(p.waiting_for, p.waiting_since or 0) for claim, p in idle.items() if p.waiting_for}
        return Waiting(idle.keys(), in_outage, blocked)

    def check(self) -> None:
        """Raises EngineDead, or whatever else has broken the handler."""
        for task in (self._watch, *self._tasks.values()):
            if task.done():
                task.result()

    async def run_only(self, claims: set[Claim]) -> None:
        """Stop the jobs whose claims have lapsed, then start the new ones."""
        lapsed = [self._tasks.pop(claim) for claim in self._tasks.keys() - claims]
        await cancel([task for task in lapsed if not task.done() or task.exception()])
        for claim in sorted(claims - self._tasks.keys(), key=lambda claim: claim.started_at):
            self._tasks[claim] = asyncio.create_task(self._run(claim))

    async def close(self) -> None:
        await cancel([self._watch, *self._tasks.values()])
        self._tasks.clear()

    async def _run(self, claim: Claim) -> None:
        progress = self._progress[claim] = Progress(waiting_since=claim.record.number(WAITING_SINCE_HEADER))
        try:
            self._finish(claim, await self._ending(claim, progress))
        finally:
            del self._progress[claim]

    async def _ending(self, claim: Claim, progress: Progress) -> Ending:
        try:
            job = parse_job(claim.record.value)
        except JobError as error:
            return Failure.of(job_of(claim.record), error)
        if claim.strikes >= POISON:
            reason = (
                f"a worker or its engine died {claim.strikes} times while running this job, also when it ran alone; "
                "try it with `clipmill label` before you replay it"
            )
            return Failure.of(job, JobError(Code.WORKER_CRASHED, Stage.WORKER, reason))
        if claim.strikes:
            log.info("running a job that was running when a worker died", job_id=job.id, strikes=claim.strikes)
        return await self._handler.handle(job, claim.record, progress)
