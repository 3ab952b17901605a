"""Get a span's frames from the decoders: within the memory bound, and with the retries that each fault deserves."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

import structlog

from clipmill.clip import Clip, Span, Split
from clipmill.errors import Code, JobError, StoreDown
from clipmill.pipeline.batching import Batcher
from clipmill.pipeline.budget import Budget
from clipmill.pipeline.hosts import HostDown, Hosts
from clipmill.pipeline.memory import FrameMemory
from clipmill.pipeline.progress import Progress, Step
from clipmill.pipeline.waiting import Backoff
from clipmill.settings.pipeline import PipelineSettings
from clipmill.video import DecoderPool

log = structlog.get_logger()


@dataclass(frozen=True)
class Order:
    """What to decode."""

    url: str
    span: Span
    budget: Budget
    batch: int
    first_try: bool = True


def _size(decoded: Clip | Split) -> int:
    return decoded.pixels.nbytes if isinstance(decoded, Clip) else 0


class Supply:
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
        self.hosts = Hosts(self._backoff, settings.source_attempts)

    @asynccontextmanager
    async def frames(self, order: Order, progress: Progress) -> AsyncIterator[Clip | Split]:
        """The frames count against the memory bound until the block ends. Raises JobError."""
        decoded = await self._with_retries(order, progress)
        try:
            yield decoded
        finally:
            self.memory.give_back(_size(decoded))

    async def _with_retries(self, order: Order, progress: Progress) -> Clip | Split:
        failures: Counter[str] = Counter()
        while True:
            try:
                return await self._try(order, progress)
            except StoreDown:
                failures["store"] += 1
            except JobError as error:
                failures[error.code] += 1
                if isinstance(error, HostDown) or failures[error.code] >= self._attempts.get(error.code, 1):
                    raise
                log.info("decode will be retried", code=error.code, reason=error.message)
            progress.move(Step.BACKING_OFF)
            await self._backoff.sleep(failures.total())
            order = replace(order, batch=self._batcher.new_number(), first_try=False)

    async def _try(self, order: Order, progress: Progress) -> Clip | Split:
        while True:
            progress.move(Step.BACKING_OFF)
            async with self.hosts.visit(order.url) as probing:
                progress.move(Step.DECODING)
                async with self._slots:
                    # The host may have become suspect during the wait for a slot.
                    if probing or not self.hosts.suspect(order.url):
                        return await self._decode_within_memory(order, progress)

    async def _decode_within_memory(self, order: Order, progress: Progress) -> Clip | Split:
        reserved = order.budget.max_frame_bytes
        progress.move(Step.WAITING_FOR_MEMORY)
        await self.memory.take(reserved)
        try:
            progress.move(Step.DECODING)
            decoded = await self._decode(order)
            reserved -= _size(decoded)
            return decoded
        finally:
            self.memory.give_back(reserved)

    async def _decode(self, order: Order) -> Clip | Split:
        began = time.monotonic()
        try:
            decoded = await self._pool.decode(order.url, order.span, order.budget, batch=order.batch)
        except StoreDown as error:
            log.error("a store is down, and its jobs wait", reason=str(error))
            self.hosts.failed(order.url, error, time.monotonic() - began, first_try=order.first_try)
            raise
        except JobError as error:
            if error.code == Code.SOURCE_UNAVAILABLE:
                self.hosts.failed(order.url, error, time.monotonic() - began, first_try=order.first_try)
            else:
                self.hosts.answered(order.url)
            raise
        self.hosts.answered(order.url)
        return decoded
