"""Get a span's frames: fetched ahead, decoded within the memory bound, and retried as each fault deserves."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import structlog

from clipmill.clip import Clip, Span, Split
from clipmill.concurrency import Backoff
from clipmill.errors import Code, JobError, StoreDown
from clipmill.pipeline.circuit_breaker import CircuitBreaker, HostDown
from clipmill.pipeline.progress import Load, Progress, Step, count_steps
from clipmill.settings import Settings
from clipmill.storage.capacity import Capacity
from clipmill.storage.fetcher import Fetched
from clipmill.storage.source import origin
from clipmill.video import DecoderPool
from clipmill.video.planner import FramePlanner

if TYPE_CHECKING:
    from clipmill.video.video import Video

log = structlog.get_logger()
_T = TypeVar("_T")
_Work = Callable[[int | None, Fetched | None], Awaitable[_T]]


@dataclass(frozen=True)
class DecodeRequest:
    """What to decode."""

    url: str
    span: Span
    planner: FramePlanner
    batch: int


def _size(decoded: Clip | Split) -> int:
    return decoded.pixels.nbytes if isinstance(decoded, Clip) else 0


class FrameLoader:
    def __init__(self, pool: DecoderPool, all_settings: Settings) -> None:
        settings = all_settings.pipeline
        self._pool = pool
        self._backoff = Backoff(settings.backoff_seconds)
        self._attempts = {
            Code.SOURCE_UNAVAILABLE: settings.source_attempts,
            Code.DECODE_TIMEOUT: settings.attempts,
            Code.DECODER_CRASHED: settings.attempts,
            Code.INTERNAL_ERROR: settings.attempts,
        }
        self.memory = Capacity(settings.max_frame_bytes)
        self.breaker = CircuitBreaker(self._backoff, settings.source_attempts, at_once=max(16, 2 * pool.processes))

    @asynccontextmanager
    async def frames(self, request: DecodeRequest, progress: Progress) -> AsyncIterator[Clip | Split]:
        """The frames count against the memory bound until the block ends. Raises JobError."""
        decoded = await self._with_retries(
            request.url, partial(self._decode, request, progress), progress, request.batch, request.span == Span()
        )
        try:
            yield decoded
        finally:
            self.memory.give_back(_size(decoded))

    async def run(
        self,
        url: str,
        work: Callable[["Video"], _T],
        progress: Progress,
        *,
        whole: bool = True,
        on_progress: Callable[[float], None] | None = None,
    ) -> _T:
        """What the picklable `work` returns in a decoder, with the same retries and waits as a clip. Raises JobError.

        `whole` says that all of the file will be read.
        """

        async def run(batch: int | None, fetched: Fetched | None) -> _T:
            progress.move(Step.DECODING)
            return (await self._pool.run(url, work, batch, fetched, on_progress))[0]

        return await self._with_retries(url, run, progress, None, whole)

    def load(self, jobs: Iterable[Progress]) -> Load:
        """The load of these jobs, as if there were no engine. Safe to call from any thread."""
        return Load(count_steps(jobs), self.memory.used, True, self.breaker.stores_down)

    async def close(self) -> None:
        """Call it before the pool is left."""

    async def _with_retries(self, url: str, work: _Work[_T], progress: Progress, batch: int | None, whole: bool) -> _T:
        failures: Counter[str] = Counter()

        def again(error: Exception, _: int) -> bool:
            nonlocal batch
            if isinstance(error, StoreDown):
                failures["store"] += 1
                log.error("a store is down, and its jobs wait", reason=str(error))
            elif isinstance(error, JobError) and not isinstance(error, HostDown):
                failures[error.code] += 1
                if failures[error.code] >= self._attempts.get(error.code, 1):
                    return False
                log.info("decode will be retried", code=error.code, reason=error.message)
            else:
                return False
            progress.move(Step.BACKING_OFF)
            batch = None
            return True

        async def attempt() -> _T:
            if self.breaker.suspect(url):
                progress.move(Step.BACKING_OFF)
            elif origin(url):
                progress.move(Step.FETCHING)
            async with (
                self.breaker.attempt(url, first_try=not failures),
                self._pool.fetch(url, batch, whole=whole) as fetched,
            ):
                return await work(batch, fetched)

        return await self._backoff.retry(attempt, again)

    async def _decode(
        self, request: DecodeRequest, progress: Progress, batch: int | None, fetched: Fetched | None
    ) -> Clip | Split:
        reserved = request.planner.max_frame_bytes
        progress.move(Step.WAITING_FOR_MEMORY)
        await self.memory.take(reserved)
        try:
            progress.move(Step.DECODING)
            decoded = await self._pool.decode(request.url, request.span, request.planner, batch, fetched)
            reserved -= _size(decoded)
            return decoded
        finally:
            self.memory.give_back(reserved)
