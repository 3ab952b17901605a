"""Get a span's frames from the decoders: within the memory bound, and with the retries that each fault deserves."""

import asyncio
import time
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
from clipmill.pipeline.memory import FrameMemory
from clipmill.pipeline.progress import Progress, Step
from clipmill.settings.pipeline import PipelineSettings
from clipmill.video import DecoderPool
from clipmill.video.planner import FramePlanner

log = structlog.get_logger()


@dataclass(frozen=True)
class DecodeRequest:
    """What to decode."""

    url: str
    span: Span
    budget: FramePlanner
    batch: int
    first_try: bool = True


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
        # Enough orders that no decoder idles, and few enough that a failing host is noticed before the rest go.
        self._slots = asyncio.Semaphore(2 * pool.processes + 2)
        self.memory = FrameMemory(settings.max_frame_bytes)
        self.breaker = CircuitBreaker(self._backoff, settings.source_attempts)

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
        while True:
            try:
                return await self._try(request, progress)
            except StoreDown:
                failures["store"] += 1
            except JobError as error:
                failures[error.code] += 1
                if isinstance(error, HostDown) or failures[error.code] >= self._attempts.get(error.code, 1):
                    raise
                log.info("decode will be retried", code=error.code, reason=error.message)
            progress.move(Step.BACKING_OFF)
            await self._backoff.sleep(failures.total())
            request = replace(request, batch=self._batcher.new_number(), first_try=False)

    async def _try(self, request: DecodeRequest, progress: Progress) -> Clip | Split:
        while True:
            progress.move(Step.BACKING_OFF)
            async with self.breaker.visit(request.url) as probing:
                progress.move(Step.DECODING)
                async with self._slots:
                    # The host may have become suspect during the wait for a slot.
                    if probing or not self.breaker.suspect(request.url):
                        return await self._decode_within_memory(request, progress)

    async def _decode_within_memory(self, request: DecodeRequest, progress: Progress) -> Clip | Split:
        reserved = request.budget.max_frame_bytes
        progress.move(Step.WAITING_FOR_MEMORY)
        await self.memory.take(reserved)
        try:
            progress.move(Step.DECODING)
            decoded = await self._decode(request)
            reserved -= _size(decoded)
            return decoded
        finally:
            self.memory.give_back(reserved)

    async def _decode(self, request: DecodeRequest) -> Clip | Split:
        began = time.monotonic()
        try:
            decoded = await self._pool.decode(request.url, request.span, request.budget, batch=request.batch)
        except StoreDown as error:
            log.error("a store is down, and its jobs wait", reason=str(error))
            self.breaker.failed(request.url, error, time.monotonic() - began, first_try=request.first_try)
            raise
        except JobError as error:
            if error.code == Code.SOURCE_UNAVAILABLE:
                self.breaker.failed(request.url, error, time.monotonic() - began, first_try=request.first_try)
            else:
                self.breaker.answered(request.url)
            raise
        self.breaker.answered(request.url)
        return decoded
