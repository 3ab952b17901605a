"""The rule of blame for sources: a job fails only on evidence that its source works for others at that time."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import structlog

from clipmill.concurrency import Backoff
from clipmill.errors import Code, JobError, StoreDown
from clipmill.pipeline.circuit_breaker import CircuitBreaker, Interrupted
from clipmill.pipeline.progress import Progress, Step
from clipmill.pipeline.source_health import Trouble, is_refusal
from clipmill.settings.pipeline import PipelineSettings
from clipmill.storage.remote import ScratchFull
from clipmill.storage.source import Throttled, fetch_error

log = structlog.get_logger()
_T = TypeVar("_T")

OVERRULE = "If the jobs really are all bad, raise CLIPMILL_PIPELINE__MAX_UNWITNESSED_FAILURES and restart the worker"
# An outage may end between a job's failure and the check of the witness, so once is not enough.
_REFUSALS_TO_BLAME = 2


class SourceRetries:
    """One job's tries at its source. With `attended`, a person reads each failure, so a refusal is final at once."""

    def __init__(
        self, breaker: CircuitBreaker, settings: PipelineSettings, url: str, progress: Progress, *, attended: bool
    ) -> None:
        self._breaker = breaker
        self._settings = settings
        self._backoff = Backoff(settings.backoff_seconds)
        self._url = url
        self._progress = progress
        self._attended = attended
        self._source = breaker.source_of(url)
        self._outages = self._source.outages
        self._witnessed = 0  # failures, since the last outage, after which a witness could be read
        self._throttled = 0
        self._held = False

    async def run(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        """Try until it works, or fails by the job's own fault, or the source is given up. Raises JobError."""
        breaker, source = self._breaker, self._source
        while True:
            # Even a source that is given up gets one try from each job.
            last_try = not await breaker.wait(source, self._url, self._progress)
            try:
                with suppress(Interrupted):
                    async with breaker.attempt(source, self._url, self._progress):
                        return await attempt()
            except ScratchFull as error:
                breaker.trip(breaker.scratch, "", error)
                if not await breaker.wait(breaker.scratch, "", self._progress):
                    raise fetch_error(Code.SOURCE_UNAVAILABLE, str(error)) from None
            except StoreDown as error:
                source.configured = True  # a link may lead into a root
                if last_try:
                    raise fetch_error(Code.SOURCE_UNAVAILABLE, str(error)) from None
                breaker.trip(source, self._url, error)
            except JobError as error:
                if error.code != Code.SOURCE_UNAVAILABLE and (self._attended or not is_refusal(error)):
                    raise
                if last_try:
                    raise fetch_error(error.code, f"{error}; waiting for {source.name} was given up") from None
                if await self._is_to_blame(error):
                    raise

    async def _is_to_blame(self, error: JobError) -> bool:
        """If not, it returns once the next try is due, or with the source counted as down."""
        breaker, source, refused = self._breaker, self._source, is_refusal(error)
        if not refused:
            breaker.slow_down(source, error)
        if refused and not source.witnesses:
            return await self._is_to_blame_unwitnessed(error)
        trouble: Trouble | None = error
        if source.witnesses and not source.outage and not (isinstance(error, Throttled) and error.seconds):
            self._progress.move(Step.BACKING_OFF)
            trouble = await source.check.get()
        if trouble:
            breaker.trip(source, self._url, trouble)
            return False
        if isinstance(error, Throttled):
            self._progress.wait_for(source.name)
            self._throttled += 1
            await self._backoff.sleep(self._throttled)
            return breaker.patience_left(source, self._progress.waiting_since) <= 0
        self._witnessed = 1 + (self._witnessed if self._outages == source.outages else 0)
        self._outages = source.outages
        if self._witnessed >= (_REFUSALS_TO_BLAME if refused else self._settings.source_attempts):
            return True
        if not refused:
            log.info("the fetch will be retried", reason=error.message)
            await self._backoff.sleep(self._witnessed)
        return False

    async def _is_to_blame_unwitnessed(self, error: JobError) -> bool:
        """A few refusals are believed without a witness. Each is held for a moment, in case many more follow."""
        source = self._source
        source.unwitnessed += not self._held
        if self._breaker.suspects_all(source):
            advice = (
                f". {source.name} has refused over {self._settings.max_unwitnessed_failures} jobs and served none: "
                f"suspect its permissions, its name or its mount. {OVERRULE}"
            )
            self._breaker.trip(source, self._url, error, advice)
        elif self._held:
            return True
        else:
            self._held = True
            self._progress.move(Step.BACKING_OFF)
            await asyncio.sleep(min(2 * self._backoff.longest, 5))
        return False
