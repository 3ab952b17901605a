"""What a worker does with each job. Labelling and splitting differ in nothing else."""

from contextlib import AbstractAsyncContextManager
from typing import NoReturn, Protocol

from clipmill.kafka.client.records import Record
from clipmill.kafka.consumer.outcomes import Ending
from clipmill.pipeline import Load
from clipmill.pipeline.progress import Progress
from clipmill.schema.job import Job
from clipmill.settings.kafka import KafkaSettings


class Handler(Protocol):
    @property
    def kafka(self) -> KafkaSettings:
        """Names its topics and its group."""

    @property
    def max_jobs(self) -> int:
        """Valid while it is started."""

    def check(self) -> None:
        """Raises ConfigError for a mistake in the settings or the surroundings. Blocks."""

    def started(self) -> AbstractAsyncContextManager[object]: ...

    async def handle(self, job: Job, record: Record, progress: Progress) -> Ending:
        """Raises only if the worker cannot go on."""

    async def watch(self) -> NoReturn:
        """Raises when the worker cannot go on."""

    def load(self) -> Load:
        """Safe to call from any thread."""
