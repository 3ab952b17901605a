"""The worker's life: check, load, serve, drain, hand over."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import TypeVar

import structlog

from clipmill.concurrency import Backoff, in_background
from clipmill.errors import ClipmillError, Code, ConfigError
from clipmill.kafka import BrokerError
from clipmill.kafka.client.records import Record
from clipmill.kafka.consumer.consumer import Backlog, JobConsumer
from clipmill.kafka.consumer.outcomes import Ending
from clipmill.kafka.consumer.scheduler import Scheduler
from clipmill.schema.failure import Failure
from clipmill.schema.result import Result
from clipmill.services.catalogue import Metric
from clipmill.services.handler import Handler
from clipmill.services.metrics import Metrics
from clipmill.services.retention import follow_retention
from clipmill.services.runner import JobRunner
from clipmill.services.status import Phase, WorkerStatus
from clipmill.settings import Settings
from clipmill.video import DecoderPool

_LAST_COMMIT_SECONDS = 10
_JOIN_BACKOFF_SECONDS = 0.2

_T = TypeVar("_T")

log = structlog.get_logger()


class Worker:
    """Takes jobs from Kafka through a handler. It is a splitter too."""

    _consumer: JobConsumer
    _runner: JobRunner

    def __init__(self, settings: Settings, handler: Handler) -> None:
        self._settings = settings
        self._handler = handler
        # One thread of its own: Kafka's calls block, must not overlap, and must not queue behind the engine's.
        self._kafka_thread = ThreadPoolExecutor(1, thread_name_prefix="consumer")
        self._phase = Phase.CHECKING
        self._last_turn = time.monotonic()
        self._backlog = Backlog()
        self._starting: asyncio.Task[None] | None = None
        self._drain_until: float | None = None
        self._metrics = Metrics()
        self._metrics.follow(self.status)
        self._metrics.set(Metric.DECODERS, DecoderPool(settings.sources, settings.decode).processes)
        self.registry = self._metrics.registry

    def status(self) -> WorkerStatus:
        """Safe to call from any thread."""
        return WorkerStatus(self._phase, self._last_turn, self._backlog, self._handler.load())

    def health(self) -> tuple[bool, str]:
        # A loop that stands still for this long has lost its partitions.
        reason = self.status().why_unhealthy(self._settings.kafka.max_poll_interval_ms / 1000)
        return reason is None, reason or "ok"

    def readiness(self) -> tuple[bool, str]:
        """A source that is down leaves the worker ready for the others, and is named on a line of its own."""
        status = self.status()
        ready, text = (False, reason) if (reason := status.why_not_ready()) else self.health()
        return ready, "\n".join([text, *(f"waiting for {name}: {why}" for name, why in status.outages.items())])

    def stop(self) -> None:
        """Take no more jobs, and give those in flight time to finish. A second call ends that time."""
        seconds = self._settings.worker.drain_seconds if self._drain_until is None else 0
        self._drain_until = time.monotonic() + seconds
        log.info("stopping", drain_seconds=seconds)
        if self._starting is not None:
            self._starting.cancel()
        elif self._phase is Phase.RUNNING:
            self._phase = Phase.DRAINING

    async def run(self) -> bool:
        """Serve until `stop`. Raises EngineDead or another ClipmillError, with unfinished jobs left pending."""
        async with AsyncExitStack() as stack:
            stack.callback(self._kafka_thread.shutdown, wait=False)
            retention = follow_retention(self._handler.kafka, partial(self._metrics.set, Metric.RETENTION_SECONDS))
            stack.callback(asyncio.create_task(retention).cancel)
            self._starting = asyncio.create_task(self._start(stack))
            try:
                await self._starting
            except asyncio.CancelledError:
                if self._drain_until is None:
                    raise
                return True
            finally:
                self._starting = None
            await self._serve()
        return True

    async def _start(self, stack: AsyncExitStack) -> None:
        await in_background(self._handler.check)
        self._phase = Phase.LOADING
        await stack.enter_async_context(self._handler.started())
        # Only now, or partitions would sit with a worker that is still loading.
        kafka = self._settings.kafka
        scheduler = Scheduler(
            self._handler.max_jobs, self._settings.worker.defer_seconds, kafka.max_commit_metadata_bytes
        )
        join = partial(self._kafka, JobConsumer, self._handler.kafka, scheduler)
        self._consumer = await Backoff(_JOIN_BACKOFF_SECONDS).retry(join, _broker_may_return)

    async def _serve(self) -> None:
        self._runner = JobRunner(self._handler, self._consumer.finish)
        self._last_turn, self._phase = time.monotonic(), Phase.RUNNING
        log.info("the worker is running", group=self._handler.kafka.group_id, topic=self._handler.kafka.jobs_topic)
        jobs_may_be_to_blame = True
        try:
            while not self._drained():
                await self._turn()
        except (ConfigError, BrokerError):
            jobs_may_be_to_blame = False
            raise
        finally:
            # A pre-emption that signals the engine's processes too is still a pre-emption.
            await self._leave(clean=self._drain_until is not None or not jobs_may_be_to_blame)

    async def _turn(self) -> None:
        await self._kafka(self._consumer.poll)
        self._runner.check()
        load = self._handler.load()
        self._consumer.report_outages(load.outages)
        if self._drain_until is None:
            self._consumer.schedule(self._runner.waiting(blocked=load.blocked))
        await self._kafka(self._consumer.commit)
        await self._runner.run_only(self._consumer.leases())
        self._report()

    def _drained(self) -> bool:
        return self._drain_until is not None and (not self._consumer.leases() or time.monotonic() >= self._drain_until)

    async def _leave(self, *, clean: bool) -> None:
        """Commit what has finished. Unless the leaving is clean, what was running gets a strike."""
        self._phase = Phase.STOPPING
        await self._runner.close()
        if clean:
            self._consumer.put_back_all()
        deadline = time.monotonic() + _LAST_COMMIT_SECONDS
        with suppress(ClipmillError):
            await self._kafka(self._consumer.commit)
            while not self._consumer.settled and time.monotonic() < deadline:
                await self._kafka(self._consumer.poll)
                await self._kafka(self._consumer.commit)
        self._report()
        log.info("leaving the group", pending=self._backlog.pending, all_committed=self._consumer.settled)
        await self._kafka(self._consumer.close)

    def _report(self) -> None:
        for encoded in self._consumer.take_published():
            _log_ending(encoded.outcome, encoded.record)
            self._metrics.count(encoded.outcome)
        self._last_turn, self._backlog = time.monotonic(), self._consumer.backlog()

    async def _kafka(self, call: Callable[..., _T], *arguments: object) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._kafka_thread, call, *arguments)


def _log_ending(ending: Ending, record: Record) -> None:
    if isinstance(ending, Result):
        log.info("result", job_id=ending.job_id, source=str(record.source))
    elif isinstance(ending, Failure):
        note = log.debug if ending.error.code == Code.CANCELLED else log.warning
        note(
            "dead letter",
            job_id=ending.job_id,
            source=str(record.source),
            code=ending.error.code,
            error=ending.error.message,
        )
    elif ending.result:
        log.info("video split", job_id=ending.result.job_id, source=str(record.source), shots=len(ending.jobs))
    else:
        log.debug("job deferred", source=str(record.source))


def _broker_may_return(error: Exception, _failures: int) -> bool:
    if away := isinstance(error, BrokerError):
        log.warning("waiting for the broker", error=str(error))
    return away
