"""Cut and compare clips in the decoder pool, and keep what they give on the disk."""

import asyncio
import mmap
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from clipmill.errors import JobError
from clipmill.pipeline.loader import FrameLoader
from clipmill.pipeline.progress import Progress
from clipmill.schema.result import Result
from clipmill.schema.timed import TimedText
from clipmill.settings import Settings
from clipmill.video import DecoderPool
from clipmill.video.cut import Cut, Encoding, SourceChanged, WrongShape, cut_clip
from clipmill.video.pool.cores import granted_cores

if TYPE_CHECKING:
    from clipmill.video.video import Video

_T = TypeVar("_T")
# Clips beyond one for each decoder, whose files are fetched meanwhile.
_CLIPS_AHEAD = 16

Spool = Callable[[bytes | memoryview], Callable[[], bytes]]


class NotCut(NamedTuple):
    code: str
    message: str


class Cutter:
    """No decoder starts until a clip needs one. The pools close with `pools`."""

    def __init__(self, settings: Settings, pools: AsyncExitStack) -> None:
        processes = settings.decode.processes or granted_cores()
        self._settings, self._pools = settings, pools
        self._decode = settings.decode.model_copy(update={"processes": processes, "nvdec_processes": 0})
        self.at_once = processes + _CLIPS_AHEAD
        self._turn, self._starting = asyncio.Semaphore(self.at_once), asyncio.Lock()
        self._loaders: dict[bool, FrameLoader] = {}

    async def cut(self, result: Result, encoding: Encoding, event: TimedText | None = None) -> Cut | NotCut:
        return await self.read(result, partial(cut_clip, result, encoding, event=event))

    async def read(self, result: Result, work: Callable[["Video"], _T | SourceChanged | WrongShape]) -> _T | NotCut:
        found = await self.run(result, work)
        return NotCut(found.code, str(found)) if isinstance(found, SourceChanged | WrongShape) else found

    async def run(self, result: Result, work: Callable[["Video"], _T]) -> _T | NotCut:
        async with self._turn:
            # Only what `label` wrote may name any file or address. What came through Kafka keeps to a worker's rules.
            loader = await self._loader(read_anything=result.details.source is None)
            try:
                # In one batch, the clips of a source share its fetch and its open file.
                return await loader.run(result.url, work, Progress(), whole=result.start_frame == 0, batch=0)
            except JobError as error:
                return NotCut(str(error.code), error.message)

    async def _loader(self, *, read_anything: bool) -> FrameLoader:
        async with self._starting:
            if read_anything not in self._loaders:
                pool = DecoderPool(self._settings.sources, self._decode, read_anything=read_anything)
                await self._pools.enter_async_context(pool)
                self._loaders[read_anything] = FrameLoader(pool, self._settings, unattended=True)
                self._pools.push_async_callback(self._loaders[read_anything].close)
        return self._loaders[read_anything]


@contextmanager
def spooling() -> Iterator[Spool]:
    """It stores bytes, and returns what reads them back. The file has no name, so a killed run leaves nothing."""

    def spool(content: bytes | memoryview) -> Callable[[], bytes]:
        start = file.tell()
        file.write(content)
        file.flush()
        return partial(read_back, start, file.tell())

    def read_back(start: int, stop: int) -> bytes:
        """Safe in several threads, as is `os.pread`, which would stop at 2 GiB without an error."""
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content[start:stop]

    with tempfile.TemporaryFile() as file:
        yield spool
