"""Get a span's frames: fetched ahead, decoded within the memory bound, and retried as each fault deserves."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import structlog

from clipmill.clip import Clip, Span, Split
from clipmill.concurrency import Backoff, Capacity
from clipmill.errors import Code, JobError
from clipmill.pipeline.guard import Canary, Guard
from clipmill.pipeline.progress import Progress, Step
from clipmill.settings import Settings
from clipmill.storage.fetcher import Fetched
from clipmill.video import DecoderPool
from clipmill.video.planner import FramePlanner

if TYPE_CHECKING:
    from clipmill.video.video import Video

log = structlog.get_logger()
_T = TypeVar("_T")
_Work = Callable[[int | None, Fetched | None], Awaitable[_T]]
_PERHAPS_PASSING = (Code.DECODE_TIMEOUT, Code.DECODER_CRASHED, Code.INTERNAL_ERROR)


@dataclass(frozen=True)
class DecodeRequest:
    """What to decode."""

    url: str
    span: Span
    planner: FramePlanner
    batch: int


def _size(decoded: Clip | Split) -> int:
    return decoded.nbytes if isinstance(decoded, Clip) else 0


class FrameLoader:
    """With `unattended`, jobs wait out an outage as a worker's do, even in a pool that may read anything."""

    def __init__(
        self, pool: DecoderPool, settings: Settings, canary: Canary | None = None, *, unattended: bool = False
    ) -> None:
        self._pool = pool
        self._settings = settings.pipeline
        self.guard = Guard(pool, settings, canary, attended=pool.read_anything and not unattended)
        self.memory = Capacity(settings.pipeline.max_frame_bytes)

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
        batch: int | None = None,
        on_progress: Callable[[float], None] | None = None,
    ) -> _T:
        """What the picklable `work` returns in a decoder, with the same retries and waits as a clip. Raises JobError.

        `whole` says that all of the file will be read. Calls with one URL and `batch` share a fetch and an open video.
        """

        async def run(batch: int | None, fetched: Fetched | None) -> _T:
            progress.move(Step.DECODING)
            return (await self._pool.run(url, work, batch, fetched, on_progress))[0]

        return await self._with_retries(url, run, progress, batch, whole)

    async def close(self) -> None:
        await self.guard.close()

    async def _with_retries(self, url: str, work: _Work[_T], progress: Progress, batch: int | None, whole: bool) -> _T:
        # A retry belongs to no batch, so that it does not meet what an earlier try left open.
        batches = iter([batch])
        failures = Counter[Code]()

        async def attempt() -> _T:
            batch = next(batches, None)
            async with self._pool.fetch(url, batch, whole=whole, submitted_at=progress.submitted_at) as fetched:
                return await work(batch, fetched)

        def again(error: Exception, _: int) -> bool:
            if not isinstance(error, JobError) or error.code not in _PERHAPS_PASSING:
                return False
            failures[error.code] += 1
            if retrying := failures[error.code] < self._settings.attempts:
                log.info("decode will be retried", code=error.code, reason=error.message)
                progress.move(Step.BACKING_OFF)
            return retrying

        return await Backoff(self._settings.backoff_seconds).retry(
            partial(self.guard.read, url, attempt, progress), again
        )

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
