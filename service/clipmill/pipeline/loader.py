"""Get a span's frames: fetched ahead, decoded within the memory bound, and retried as each fault deserves."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

import structlog

from clipmill.clip import Clip, Span, Split
from clipmill.concurrency import Backoff
from clipmill.errors import Code, JobError, StoreDown
from clipmill.pipeline.batching import Batcher
from clipmill.pipeline.circuit_breaker import CircuitBreaker, HostDown
from clipmill.pipeline.progress import Progress, Step
from clipmill.settings.pipeline import PipelineSettings
from clipmill.storage.capacity import Capacity
from clipmill.storage.fetcher import Fetched
from clipmill.storage.source import origin
from clipmill.video import DecoderPool
from clipmill.video.planner import FramePlanner

log = structlog.get_logger()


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
    def __init__(self, pool: DecoderPool, batcher: Batcher, settings: PipelineSettings) -> None:
        self._pool = pool
        self._batcher = batcher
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
        decoded = await self._with_retries(request, progress)
        try:
            yield decoded
        finally:
            self.memory.give_back(_size(decoded))

    async def _with_retries(self, request: DecodeRequest, progress: Progress) -> Clip | Split:
        failures: Counter[str] = Counter()

        def again(error: Exception, _: int) -> bool:
            nonlocal request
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
            request = replace(request, batch=self._batcher.new_number())
            return True

        return await self._backoff.retry(lambda: self._try(request, progress, first_try=not failures), again)

    async def _try(self, request: DecodeRequest, progress: Progress, *, first_try: bool) -> Clip | Split:
        url = request.url
        if self.breaker.suspect(url):
            progress.move(Step.BACKING_OFF)
        elif origin(url):
            progress.move(Step.FETCHING)
        async with (
            self.breaker.attempt(url, first_try=first_try),
            self._pool.fetch(url, request.batch, whole=request.span == Span()) as fetched,
        ):
            return await self._decode(request, fetched, progress)

    async def _decode(self, request: DecodeRequest, fetched: Fetched | None, progress: Progress) -> Clip | Split:
        reserved = request.planner.max_frame_bytes
        progress.move(Step.WAITING_FOR_MEMORY)
        await self.memory.take(reserved)
        try:
            progress.move(Step.DECODING)
            decoded = await self._pool.decode(request.url, request.span, request.planner, request.batch, fetched)
            reserved -= _size(decoded)
            return decoded
        finally:
            self.memory.give_back(reserved)
