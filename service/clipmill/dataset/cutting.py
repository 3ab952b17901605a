"""Cut the clips of shards in the decoder pool, and write each shard when its last clip is done."""

import asyncio
import mmap
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import BinaryIO

from clipmill.concurrency import gather
from clipmill.dataset.layout import PackedClip, PackedSet, Shard
from clipmill.dataset.plan import Options
from clipmill.dataset.rows import Row, row_of
from clipmill.errors import ClipmillError, JobError
from clipmill.pipeline.loader import FrameLoader
from clipmill.pipeline.progress import Progress
from clipmill.progress import warn
from clipmill.schema.result import Result
from clipmill.settings import Settings
from clipmill.video import DecoderPool
from clipmill.video.cut import Cut, SourceChanged, cut_clip
from clipmill.video.pool.cores import granted_cores

# Clips beyond one for each decoder, whose files are fetched meanwhile.
_CLIPS_AHEAD = 16


class ShardCutter:
    def __init__(self, packed: PackedSet, options: Options, settings: Settings, advance: Callable[[int], object]):
        self.counts: Counter[str] = Counter()  # clips: `packed`, `resumed`, and by the code of their failure
        self._packed, self._options, self._settings, self._advance = packed, options, settings, advance
        processes = settings.decode.processes or granted_cores()
        self._decode = settings.decode.model_copy(update={"processes": processes, "nvdec_processes": 0})
        self._at_once = processes + _CLIPS_AHEAD
        self._turn, self._starting = asyncio.Semaphore(self._at_once), asyncio.Lock()
        self._loaders: dict[bool, FrameLoader] = {}
        self._pools = AsyncExitStack()

    async def run(self, shards: Iterator[tuple[Shard, list[Result]]]) -> None:
        done = self._packed.done()

        async def take_shards() -> None:
            for shard, results in shards:
                await (self._resume if shard.name in done else self._write)(shard, results)

        # The next shards keep the decoders busy while one waits for its last clip, or is uploaded.
        async with self._pools:
            await gather(take_shards() for _ in range(2 + self._at_once // self._options.shard_size))

    async def _resume(self, shard: Shard, results: list[Result]) -> None:
        """A finished shard is cut again only if its files are gone, or one of the clips that failed now works."""
        record = await asyncio.to_thread(self._packed.record, shard)
        if not await asyncio.to_thread(self._packed.holds, shard, record):
            warn(f"{shard.name} was packed before, but files of it are gone, so it is cut again")
            await self._write(shard, results)
            return
        failed = record.failed
        missing = {row["job_id"] for row in failed}

        async def works(result: Result) -> bool:
            return isinstance(await self._cut(result), Cut)

        if any(await gather(works(result) for result in results if result.job_id in missing)):
            await self._write(shard, results, failed)
        else:
            self._count(shard, failed, "resumed")
            self._advance(shard.clips)

    async def _write(self, shard: Shard, results: list[Result], failed_before: list[Row] | None = None) -> None:
        async def spooled(result: Result) -> PackedClip | Row:
            cut = await self._cut(result)
            self._advance(1)
            return (
                PackedClip(row_of(result, cut, self._options.text), _spool(spool, cut)) if isinstance(cut, Cut) else cut
            )

        # Clips end in any order. The file has no name, so a killed run leaves nothing of it.
        with tempfile.TemporaryFile() as spool:
            outcomes = await gather(map(spooled, results))
            failed = [outcome for outcome in outcomes if not isinstance(outcome, PackedClip)]
            if failed_before is not None and not _job_ids(failed) <= _job_ids(failed_before):
                warn(f"{shard.name} stays as it is, since some of the clips that it holds cannot be cut again")
                self._count(shard, failed_before, "resumed")
                return
            samples = [outcome for outcome in outcomes if isinstance(outcome, PackedClip)]
            await asyncio.to_thread(self._packed.write, shard, samples, failed)
        self._count(shard, failed, "packed")

    def _count(self, shard: Shard, failed: list[Row], rest: str) -> None:
        self.counts[rest] += shard.clips - len(failed)
        for row in failed:
            if not self.counts[row["code"]]:
                warn(f"{row['code']}, first for {row['url']}: {row['message']}")
            self.counts[row["code"]] += 1

    async def _cut(self, result: Result) -> Cut | Row:
        """The clip, or its line for the list of failures."""
        work = partial(cut_clip, result, self._options.encoding)
        async with self._turn:
            # Only what `label` wrote may name any file or address. What came through Kafka keeps to a worker's rules.
            loader = await self._loader(read_anything=result.details.source is None)
            try:
                # In one batch, the clips of a source share its fetch and its open file.
                cut = await loader.run(result.url, work, Progress(), whole=result.start_frame == 0, batch=0)
            except JobError as error:
                return _failure(result, error.code, error.message)
        return _failure(result, "source_changed", str(cut)) if isinstance(cut, SourceChanged) else cut

    async def _loader(self, *, read_anything: bool) -> FrameLoader:
        async with self._starting:
            if read_anything not in self._loaders:
                pool = DecoderPool(self._settings.sources, self._decode, read_anything=read_anything)
                self._loaders[read_anything] = FrameLoader(await self._pools.enter_async_context(pool), self._settings)
                self._pools.push_async_callback(self._loaders[read_anything].close)
        return self._loaders[read_anything]


def _failure(result: Result, code: str, message: str) -> Row:
    return {"job_id": result.job_id, "url": result.url, "code": str(code), "message": message}


def _job_ids(rows: Sequence[Row]) -> set[str]:
    return {row["job_id"] for row in rows}


def _spool(file: BinaryIO, cut: Cut) -> Callable[[], bytes]:
    """Append the clip, and return a function that reads it back."""
    start = file.tell()
    try:
        file.write(cut.data.data)
        file.flush()
    except OSError as error:
        raise ClipmillError(f"cannot keep a shard in {tempfile.gettempdir()} ({error.strerror}); set TMPDIR") from None
    return partial(_read_back, file, start, file.tell())


def _read_back(file: BinaryIO, start: int, stop: int) -> bytes:
    """Safe in several threads, as is `os.pread`, which would stop at 2 GiB without an error."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content[start:stop]
