"""Run a stream of jobs through the pipeline, without Kafka."""

import asyncio
from collections.abc import AsyncIterator, Callable

from clipmill.concurrency import first_of
from clipmill.kafka.consumer.scheduler import Scheduler
from clipmill.messages import Failure, Job, Outcome
from clipmill.pipeline.pipeline import Pipeline

_ROOM_CHECK_SECONDS = 0.01


async def label_stream(pipeline: Pipeline, jobs: AsyncIterator[Job | Failure], emit: Callable[[Outcome], None]) -> None:
    """Emit each outcome as it finishes. A Failure, which stands for an unreadable job, passes straight through."""
    scheduler = Scheduler(pipeline.max_jobs)

    async def label(job: Job) -> None:
        emit(await pipeline.label(job))

    async def feed() -> None:
        async with asyncio.TaskGroup() as running:
            async for job in jobs:
                if isinstance(job, Failure):
                    emit(job)
                    continue
                while not scheduler.free_slots(sum((load := pipeline.load()).jobs.values()), load.waiting):
                    await asyncio.sleep(_ROOM_CHECK_SECONDS)
                running.create_task(label(job))
                await asyncio.sleep(0)  # lets the job start, so that the load counts it

    try:
        await first_of(feed(), pipeline.watch())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
