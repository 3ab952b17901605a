"""Decoder processes, and the queue of calls that wait for one."""

import asyncio
import hashlib
import math
from collections import deque
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, closing, nullcontext
from dataclasses import dataclass, field, replace
from itertools import islice
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

import structlog

from clipmill.clip import Clip, Planner, Span, Split
from clipmill.concurrency import in_background
from clipmill.errors import ClipmillError, Code, JobError, Stage
from clipmill.redact import hide_parameters
from clipmill.settings.sources import DecodeSettings, SourceSettings
from clipmill.storage.fetcher import Fetched, Fetcher
from clipmill.storage.local import open_local
from clipmill.storage.source import origin
from clipmill.video import fallback
from clipmill.video.pool.cores import cpu_processes, granted_cores
from clipmill.video.pool.ipc import OPEN_VIDEOS, Call, Reply, Setup
from clipmill.video.pool.process import DecoderProcess

if TYPE_CHECKING:
    from clipmill.video.video import Video

log = structlog.get_logger()
_T = TypeVar("_T")

# A process looks this far down the queue for a video that it has open, and no call is overtaken more often.
_LOOK_AHEAD = 32
# Starting a process costs about as much as a clip, so a cancelled call gets a moment to end by itself.
_CANCEL_SECONDS = 2


@dataclass(eq=False)
class _PendingDecode:
    call: Call
    fetched: Fetched | None
    reply: asyncio.Future[Reply]
    on_progress: Callable[[float], None] | None
    overtaken: int = 0


@dataclass(eq=False)
class _Slot:
    process: DecoderProcess
    on_cpu: bool
    open_urls: deque[str] = field(default_factory=lambda: deque(maxlen=OPEN_VIDEOS))
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    pending: _PendingDecode | None = None


class DecoderPool:
    """Runs work on videos, such as sampling frames, in processes that can be killed.

    `read_anything` lifts the rules on local paths and on addresses. NVDEC is used on the first `gpus` GPUs.
    """

    def __init__(
        self, sources: SourceSettings, decode: DecodeSettings, *, read_anything: bool = False, gpus: int = 1
    ) -> None:
        hide_parameters(sources.secret_parameters)
        on_cpu = [None] * cpu_processes(decode, granted_cores())
        places = [*on_cpu, *(slot % gpus for slot in range(decode.nvdec_processes or 0))]
        self.processes = len(places)
        self.read_anything = read_anything
        self._roots = roots = None if read_anything else sources.local_roots
        self._slots = [_Slot(DecoderProcess(Setup(roots, decode, gpu)), gpu is None) for gpu in places]
        self._fetcher = Fetcher(sources, read_anything)
        self._allowed_files: frozenset[Path] = frozenset()
        self._queue: deque[_PendingDecode] = deque()
        self._tasks: list[asyncio.Task[None]] = []

    def allow_file(self, path: Path | str) -> None:
        """Let one local file be read, whatever the roots."""
        self._allowed_files |= {Path(path).resolve()}

    async def __aenter__(self) -> Self:
        self._tasks = [asyncio.create_task(slot.process.start()) for slot in self._slots]
        try:
            await asyncio.gather(*self._tasks)
        except BaseException:
            await self.__aexit__()
            raise
        self._tasks = [asyncio.create_task(self._serve(slot)) for slot in self._slots]
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks, self._tasks = self._tasks, []
        for pending in filter(None, [*self._queue, *(slot.pending for slot in self._slots)]):
            pending.reply.cancel()
        self._queue.clear()
        for task in tasks:
            task.cancel()
        for slot in self._slots:
            slot.process.kill()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.gather(*(slot.process.stop() for slot in self._slots))
        await self._fetcher.close()

    def fetch(
        self, url: str, batch: int | None = None, *, whole: bool = False, submitted_at: float = math.inf
    ) -> AbstractAsyncContextManager[Fetched | None]:
        """Fetch a remote file ahead, without taking a decoder. A local file needs nothing."""
        return self._fetcher.open(url, batch, whole=whole, submitted_at=submitted_at) if origin(url) else nullcontext()

    async def peek(self, url: str) -> None:
        """Read the start of a file anew, without a decoder. Raises JobError or StoreDown."""

        def read_local() -> None:
            with closing(open_local(url, self._roots, self._allowed_files)) as file:
                file.read(0, 1)

        await (self._fetcher.peek(url) if origin(url) else in_background(read_local))

    async def decode(
        self, url: str, span: Span, planner: Planner, batch: int | None = None, fetched: Fetched | None = None
    ) -> Clip | Split:
        sample: Callable[[Video], Clip | Split] = methodcaller("sample", span, planner)
        clip, timings = await self.run(url, sample, batch, fetched)
        return replace(clip, timings={**timings, **clip.timings})

    async def run(
        self,
        url: str,
        work: Callable[["Video"], _T],
        batch: int | None = None,
        fetched: Fetched | None = None,
        on_progress: Callable[[float], None] | None = None,
    ) -> tuple[_T, dict[str, float]]:
        """What the picklable `work` returns, and the seconds of `fetch` and `decode`. Raises JobError or StoreDown.

        It is one try. Calls with one URL and batch share the open video unchecked.
        `on_progress` gets what the work passes to `heartbeat`.
        """
        if not self._tasks:
            raise RuntimeError("enter the pool with `async with` first")
        async with nullcontext(fetched) if fetched else self.fetch(url, batch) as fetched:
            remote = (fetched.file.fingerprint, fetched.file.size) if fetched else None
            name = hashlib.sha256(ascii(url).encode()).hexdigest() if fetched else url  # a URL may hold credentials
            reply = await self._submit(Call(name, work, batch, self._allowed_files, remote), fetched, on_progress)
        fallback.unreported.update(reply.fallbacks)
        if reply.traceback:
            log.error("internal error in a decoder", exception=reply.traceback)
        if reply.error:
            raise reply.error
        return reply.value, {"fetch": fetched.meter.seconds if fetched else 0.0, "decode": reply.seconds}

    def _submit(
        self, call: Call, fetched: Fetched | None, on_progress: Callable[[float], None] | None
    ) -> asyncio.Future[Reply]:
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._queue.append(_PendingDecode(call, fetched, reply, on_progress))
        if not self._tasks:  # the pool was left during the fetch
            reply.cancel()
        if idle := [slot for slot in self._slots if slot.pending is None and not slot.wake.is_set()]:
            # The GPU is the engine's, and decodes only what the cores cannot take.
            max(idle, key=lambda slot: (slot.on_cpu, call.url in slot.open_urls)).wake.set()
        return reply

    async def _serve(self, slot: _Slot) -> None:
        while True:
            slot.wake.clear()
            slot.pending = self._next_for(slot)
            await (slot.wake.wait() if slot.pending is None else self._answer(slot, slot.pending))

    def _next_for(self, slot: _Slot) -> _PendingDecode | None:
        while self._queue:
            first = pending = self._queue[0]
            if first.overtaken < _LOOK_AHEAD:
                pending = next((t for t in islice(self._queue, _LOOK_AHEAD) if t.call.url in slot.open_urls), first)
                first.overtaken += 1
            self._queue.remove(pending)
            if not pending.reply.cancelled():
                return pending
        return None

    async def _answer(self, slot: _Slot, pending: _PendingDecode) -> None:
        def kill_if_still_busy() -> None:
            if slot.pending is pending:
                slot.process.kill()

        def on_reply(reply: asyncio.Future[Reply]) -> None:
            if reply.cancelled():
                reply.get_loop().call_later(_CANCEL_SECONDS, kill_if_still_busy)

        pending.reply.add_done_callback(on_reply)
        try:
            if not slot.process.alive:
                slot.open_urls.clear()
                await slot.process.start()
            if pending.call.url in slot.open_urls:
                slot.open_urls.remove(pending.call.url)
            slot.open_urls.append(pending.call.url)
            reply = await slot.process.run(pending.call, pending.fetched, pending.on_progress)
        except Exception as error:
            if not isinstance(error, JobError | ClipmillError):
                log.exception("internal error in the decoder pool")
                error = JobError(Code.INTERNAL_ERROR, Stage.DECODE, f"{type(error).__name__}: {error}")
            if not pending.reply.done():
                pending.reply.set_exception(error)
        else:
            if not pending.reply.done():
                pending.reply.set_result(reply)
