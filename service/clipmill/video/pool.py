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
from clipmill.video.channel import OPEN_VIDEOS, Call, Setup
from clipmill.video.cores import cpu_processes, granted_cores
from clipmill.video.process import DecoderProcess

# A process looks this far down the queue for a video that it has open, and no call is overtaken more often.
_LOOK_AHEAD = 32
# Starting a process costs about as much as a clip, so a cancelled call gets a moment to end by itself.
_CANCEL_SECONDS = 2


@dataclass(eq=False)
class _Ticket:
    call: Call
    reply: asyncio.Future[Clip | Split]
    overtaken: int = 0


@dataclass(eq=False)
class _Seat:
    process: DecoderProcess
    on_cpu: bool
    open_urls: deque[str] = field(default_factory=lambda: deque(maxlen=OPEN_VIDEOS))
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    ticket: _Ticket | None = None


class DecoderPool:
    """Turns spans of videos into frames.

    `read_anything` lifts the rules on local paths and on addresses. NVDEC is used on the first `gpus` GPUs.
    """

    def __init__(
        self, sources: SourceSettings, decode: DecodeSettings, *, read_anything: bool = False, gpus: int = 1
    ) -> None:
        on_cpu = [None] * cpu_processes(decode, granted_cores())
        places = [*on_cpu, *(seat % gpus for seat in range(decode.nvdec_processes or 0))]
        self.processes = len(places)
        self._seats = [_Seat(DecoderProcess(Setup(sources, decode, read_anything, gpu)), gpu is None) for gpu in places]
        self._allowed_files: frozenset[Path] = frozenset()
        self._queue: deque[_Ticket] = deque()
        self._tasks: list[asyncio.Task[None]] = []

    def allow_file(self, path: Path | str) -> None:
        """Let one local file be read, whatever the roots."""
        self._allowed_files |= {Path(path).resolve()}

    async def __aenter__(self) -> Self:
        self._tasks = [asyncio.create_task(seat.process.start()) for seat in self._seats]
        try:
            await asyncio.gather(*self._tasks)
        except BaseException:
            await self.__aexit__()
            raise
        self._tasks = [asyncio.create_task(self._serve(seat)) for seat in self._seats]
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks, self._tasks = self._tasks, []
        for ticket in filter(None, [*self._queue, *(seat.ticket for seat in self._seats)]):
            ticket.reply.cancel()
        self._queue.clear()
        for task in tasks:
            task.cancel()
        for seat in self._seats:
            seat.process.kill()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.gather(*(seat.process.stop() for seat in self._seats))

    async def decode(self, url: str, span: Span, planner: Planner, batch: int | None = None) -> Clip | Split:
        """One try, which raises JobError or StoreDown. Calls with one URL and batch share the open video unchecked."""
        if not self._tasks:
            raise RuntimeError("enter the pool with `async with` first")
        reply = asyncio.get_running_loop().create_future()
        self._queue.append(_Ticket(Call(url, span, planner, batch, self._allowed_files), reply))
        if idle := [seat for seat in self._seats if seat.ticket is None and not seat.wake.is_set()]:
            # The GPU is the engine's, and decodes only what the cores cannot take.
            max(idle, key=lambda seat: (seat.on_cpu, url in seat.open_urls)).wake.set()
        clip: Clip | Split = await reply
        return clip

    async def _serve(self, seat: _Seat) -> None:
        while True:
            seat.wake.clear()
            seat.ticket = self._next_for(seat)
            await (seat.wake.wait() if seat.ticket is None else self._answer(seat, seat.ticket))

    def _next_for(self, seat: _Seat) -> _Ticket | None:
        while self._queue:
            first = ticket = self._queue[0]
            if first.overtaken < _LOOK_AHEAD:
                ticket = next((t for t in islice(self._queue, _LOOK_AHEAD) if t.call.url in seat.open_urls), first)
                first.overtaken += 1
            self._queue.remove(ticket)
            if not ticket.reply.cancelled():
                return ticket
        return None

    async def _answer(self, seat: _Seat, ticket: _Ticket) -> None:
        def kill_if_still_busy() -> None:
            if seat.ticket is ticket:
                seat.process.kill()

        def on_reply(reply: asyncio.Future[Clip | Split]) -> None:
            if reply.cancelled():
                reply.get_loop().call_later(_CANCEL_SECONDS, kill_if_still_busy)

        ticket.reply.add_done_callback(on_reply)
        try:
            if not seat.process.alive:
                seat.open_urls.clear()
                await seat.process.start()
            if ticket.call.url in seat.open_urls:
                seat.open_urls.remove(ticket.call.url)
            seat.open_urls.append(ticket.call.url)
            clip = await seat.process.decode(ticket.call)
        except Exception as error:
            if not isinstance(error, JobError | ClipmillError):
                error = JobError(Code.INTERNAL_ERROR, Stage.DECODE, f"{type(error).__name__}: {error}")
            if not ticket.reply.done():
                ticket.reply.set_exception(error)
        else:
            if not ticket.reply.done():
                ticket.reply.set_result(clip)
