"""Run a stream of jobs through the pipeline, without Kafka."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field

from clipmill.concurrency import first_of
from clipmill.kafka.consumer.scheduler import Scheduler
from clipmill.pipeline.pipeline import Pipeline
from clipmill.progress import duration, tally
from clipmill.recipes import Recipe
from clipmill.schema.failure import Failure, Outcome
from clipmill.schema.job import Job
from clipmill.settings import Settings

_ROOM_CHECK_SECONDS = 0.01


@dataclass
class Summary:
    earlier: int = 0
    """The jobs that an earlier run has labelled."""
    labelled: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)
    began: float = field(default_factory=time.monotonic)

    def add(self, outcome: Outcome) -> None:
        if isinstance(outcome, Failure):
            self.failed[outcome.error.code] += 1
        elif outcome.details.skipped:
            self.skipped[outcome.details.skipped] += 1
        else:
            self.labelled += 1

    def __str__(self) -> str:
        parts = [f"{self.labelled:,} labelled"]
        for name, counts in (("skipped", self.skipped), ("failed", self.failed)):
            parts += [f"{counts.total():,} {name} ({tally(counts)})"] if counts else []
        earlier = f"; {self.earlier:,} were done before" if self.earlier else ""
        return f"{', '.join(parts)} in {duration(time.monotonic() - self.began)}{earlier}"


async def label_all(
    settings: Settings, jobs: Iterator[Job | Failure], emit: Callable[[Outcome], None], recipe: Recipe | None = None
) -> None:
    """Loads the model only if some job needs it."""
    while isinstance(first := next(jobs, None), Failure):
        emit(first)
    if first is None:
        return

    async def read() -> AsyncIterator[Job | Failure]:
        yield first
        while job := await asyncio.to_thread(next, jobs, None):
            yield job

    async with Pipeline(settings, recipe=recipe, read_anything=True) as pipeline:
        await label_stream(pipeline, read(), emit)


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
