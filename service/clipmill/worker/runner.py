"""Run claimed records through the pipeline, one task each."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import structlog

from clipmill.errors import Code, JobError, Stage
from clipmill.kafka.client.records import Record
from clipmill.kafka.consumer.partition import Claim
from clipmill.kafka.consumer.quarantine import POISON
from clipmill.kafka.dlq.letters import json_object
from clipmill.messages import Failure, Job, Outcome, parse_job
from clipmill.pipeline import Pipeline

log = structlog.get_logger()


class JobRunner:
    def __init__(self, pipeline: Pipeline, finish: Callable[[Claim, Outcome], None]) -> None:
        self._pipeline = pipeline
        self._finish = finish
        self._tasks: dict[Claim, asyncio.Task[None]] = {}
        self._watch = asyncio.create_task(pipeline.watch())

    def check(self) -> None:
        """Raises EngineDead, or whatever else has broken the pipeline."""
        for task in (self._watch, *self._tasks.values()):
            if task.done():
                task.result()

    async def run_only(self, claims: set[Claim]) -> None:
        """Stop the jobs whose claims have lapsed, then start the new ones."""
        lapsed = [self._tasks.pop(claim) for claim in self._tasks.keys() - claims]
        await _cancel([task for task in lapsed if not task.done() or task.exception()])
        for claim in sorted(claims - self._tasks.keys(), key=lambda claim: claim.started_at):
            self._tasks[claim] = asyncio.create_task(self._run(claim))

    async def close(self) -> None:
        await _cancel([self._watch, *self._tasks.values()])
        self._tasks.clear()

    async def _run(self, claim: Claim) -> None:
        self._finish(claim, await self._outcome(claim))

    async def _outcome(self, claim: Claim) -> Outcome:
        try:
            job = parse_job(claim.record.value)
        except JobError as error:
            return Failure.of(_id_of_invalid(claim.record), error)
        if claim.strikes >= POISON:
            reason = f"a worker or its engine died {claim.strikes} times while running this job, even with no other"
            return Failure.of(job, JobError(Code.WORKER_CRASHED, Stage.WORKER, reason))
        if claim.strikes:
            log.info("running a job that was running when a worker died", job_id=job.id, strikes=claim.strikes)
        return await self._pipeline.label(job)


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _id_of_invalid(record: Record) -> str:
    """The id that the producer gave, if that much can be read; else the record's place."""
    with suppress(ValueError):
        if job_id := Job(url="-", job_id=json_object(record.value).get("job_id")).job_id:
            return job_id
    return str(record.source)
