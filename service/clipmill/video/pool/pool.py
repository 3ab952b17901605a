"""Decoder processes, and the queue of calls that wait for one."""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Self

from clipmill.clip import Clip, Planner, Span, Split
from clipmill.errors import ClipmillError, Code, JobError, Stage
from clipmill.settings.sources import DecodeSettings, SourceSettings
from clipmill.video.pool.cores import cpu_processes, granted_cores
from clipmill.video.pool.ipc import OPEN_VIDEOS, Call, Setup
from clipmill.video.pool.process import DecoderProcess

# A process looks this far down the queue for a video that it has open, and no call is overtaken more often.
_LOOK_AHEAD = 32
# Starting a process costs about as much as a clip, so a cancelled call gets a moment to end by itself.
_CANCEL_SECONDS = 2


@dataclass(eq=False)
class _PendingDecode:
    call: Call
    reply: asyncio.Future[Clip | Split]
    overtaken: int = 0


@dataclass(eq=False)
class _Slot:
    process: DecoderProcess
    on_cpu: bool
    open_urls: deque[str] = field(default_factory=lambda: deque(maxlen=OPEN_VIDEOS))
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    pending: _PendingDecode | None = None


class DecoderPool:
    """Turns spans of videos into frames.

    `read_anything` lifts the rules on local paths and on addresses. NVDEC is used on the first `gpus` GPUs.
    """

    def __init__(
        self, sources: SourceSettings, decode: DecodeSettings, *, read_anything: bool = False, gpus: int = 1
    ) -> None:
        on_cpu = [None] * cpu_processes(decode, granted_cores())
        places = [*on_cpu, *(slot % gpus for slot in range(decode.nvdec_processes or 0))]
        self.processes = len(places)
        self._slots = [_Slot(DecoderProcess(Setup(sources, decode, read_anything, gpu)), gpu is None) for gpu in places]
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

    async def decode(self, url: str, span: Span, planner: Planner, batch: int | None = None) -> Clip | Split:
        """One try, which raises JobError or StoreDown. Calls with one URL and batch share the open video unchecked."""
        if not self._tasks:
            raise RuntimeError("enter the pool with `async with` first")
        reply = asyncio.get_running_loop().create_future()
        self._queue.append(_PendingDecode(Call(url, span, planner, batch, self._allowed_files), reply))
        if idle := [slot for slot in self._slots if slot.pending is None and not slot.wake.is_set()]:
            # The GPU is the engine's, and decodes only what the cores cannot take.
            max(idle, key=lambda slot: (slot.on_cpu, url in slot.open_urls)).wake.set()
        clip: Clip | Split = await reply
        return clip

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

        def on_reply(reply: asyncio.Future[Clip | Split]) -> None:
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
            clip = await slot.process.decode(pending.call)
        except Exception as error:
            if not isinstance(error, JobError | ClipmillError):
                error = JobError(Code.INTERNAL_ERROR, Stage.DECODE, f"{type(error).__name__}: {error}")
            if not pending.reply.done():
                pending.reply.set_exception(error)
        else:
            if not pending.reply.done():
                pending.reply.set_result(clip)
