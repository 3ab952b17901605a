"""The handler that cuts videos into shots, and puts a job for each on the jobs topic."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import NoReturn

from clipmill.clip import Span
from clipmill.doctor import check_before_loading
from clipmill.errors import Code, ConfigError, JobError, Stage
from clipmill.kafka import describe_topic
from clipmill.kafka.client.records import SUBMISSION_HEADER, VIDEO_HEADER, Record
from clipmill.kafka.client.topics import ensure_topics, splitter_topics
from clipmill.kafka.consumer.outcomes import Ending, FollowUp
from clipmill.kafka.submissions import job_batches
from clipmill.pipeline import Load
from clipmill.pipeline.canary import CLIP, check_canary
from clipmill.pipeline.loader import FrameLoader
from clipmill.pipeline.progress import Progress
from clipmill.redact import redact_url
from clipmill.schema.failure import Failure
from clipmill.schema.job import Job
from clipmill.schema.result import SplitResult
from clipmill.settings import Settings
from clipmill.video import DecoderPool
from clipmill.video.shots import FindShots, require_opencv, shot_jobs


class Splitting:
    def __init__(self, settings: Settings) -> None:
        self.kafka = settings.kafka.splitter
        self._settings = settings
        self._pool = DecoderPool(settings.sources, settings.decode.model_copy(update={"nvdec_processes": 0}))
        self._pool.allow_file(CLIP)
        self._loader = FrameLoader(self._pool, settings, partial(check_canary, self._split))
        # The next video is fetched meanwhile. More would only keep videos from other splitters.
        # With under four, too few could wait for the guard to see that all fail alike.
        self.max_jobs = max(2 * self._pool.processes, 4)

    def check(self) -> None:
        require_opencv()
        workers = self._settings.kafka
        ensure_topics(workers, workers.urgent_topic, *splitter_topics(workers))
        for name in (workers.jobs_topic, workers.urgent_topic):
            if not describe_topic(workers, name).allows("write"):
                raise ConfigError(f"an ACL denies Write on the topic {name}; grant it")
        check_before_loading(self._settings.model_copy(update={"kafka": self.kafka}), own_engine=False)

    @asynccontextmanager
    async def started(self) -> AsyncIterator[None]:
        async with self._pool, AsyncExitStack() as stack:
            stack.push_async_callback(self._loader.close)
            await self._loader.guard.check_canary()
            yield

    async def handle(self, job: Job, record: Record, progress: Progress) -> Ending:
        outcome = await self._loader.guard.run(partial(self._split, job, progress), progress)
        if isinstance(outcome, Failure):
            return outcome
        shots, seconds = outcome
        workers = self._settings.kafka
        topic = workers.urgent_topic if record.source.topic == self.kafka.urgent_topic else workers.jobs_topic
        headers = [
            *record.own_headers(),
            *record.kept_headers(SUBMISSION_HEADER),
            (VIDEO_HEADER, str(record.source).encode()),
        ]
        batches = job_batches(((shot.url, shot.to_json()) for shot in shots), topic, headers)
        result = SplitResult(job_id=job.id, url=redact_url(job.url), shots=[shot.id for shot in shots], seconds=seconds)
        return FollowUp([message for batch in batches for message in batch], result)

    async def _split(self, job: Job, progress: Progress | None = None) -> tuple[list[Job], dict[str, float]] | Failure:
        try:
            work = FindShots(self._settings.split, span := Span.of(job))
            return shot_jobs(job, await self._loader.run(job.url, work, progress or Progress(), whole=span == Span()))
        except JobError as error:
            return Failure.of(job, error)
        except ValueError as error:
            return Failure.of(job, JobError(Code.INVALID_JOB, Stage.PARSE, f"its shots would be no jobs: {error}"))

    async def watch(self) -> NoReturn:
        while True:
            await asyncio.sleep(3600)

    def load(self) -> Load:
        return self._loader.guard.load(0)
