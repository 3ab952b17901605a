"""The pool's handle on one decoder process: start it, ask it, time it and kill it."""

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace

from clipmill.clip import Clip, Split
from clipmill.errors import ClipmillError, Code, JobError, Stage
from clipmill.video.pool.ipc import Activity, Call, Setup, map_bytes, pack, take_pickle

_START_SECONDS = 300


class DecoderProcess:
    """Takes one call at a time. After a crash or a time-out it is not `alive`, and can be started again."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._child: subprocess.Popen[bytes] | None = None
        self._killed = False
        self._received = bytearray()
        self._descriptors: list[int] = []

    @property
    def alive(self) -> bool:
        return self._child is not None and self._child.poll() is None and not self._killed

    async def start(self) -> None:
        await self.stop()
        self._killed = False
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        with theirs:
            # Not multiprocessing: that imports the parent's main module again, and with it perhaps torch.
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "clipmill.video.pool.decoder", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C is for the parent. A session of its own would also undo the nice value
            )
        try:
            async with asyncio.timeout(_START_SECONDS):
                await self._send(pack(self._setup))
                await self._receive()
        except (EOFError, OSError):
            raise ClipmillError(f"a decoder process did not start ({await self.stop()}); see stderr") from None

    def kill(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._killed = True

    async def stop(self) -> str:
        """End the process, and say how it ended."""
        child, self._child = self._child, None
        if child is None:
            return "not started"
        child.kill()
        self._socket.close()
        self._received.clear()
        while self._descriptors:
            os.close(self._descriptors.pop())
        # A process in a read from a dead mount outlasts SIGKILL. Popen reaps it later.
        with suppress(subprocess.TimeoutExpired):
            status = await asyncio.to_thread(child.wait, 5)
            return f"exit status {status}" if status >= 0 else f"signal {-status}, {signal.strsignal(-status)}"
        return "it does not respond"

    async def decode(self, call: Call) -> Clip | Split:
        request = pack(call)
        try:
            await self._send(request)
            reply = await self._reply_in_time()
        except (EOFError, ConnectionError):
            raise JobError(Code.DECODER_CRASHED, Stage.DECODE, f"the decoder died ({await self.stop()})") from None
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, Split):
            return reply
        assert isinstance(reply, Clip)
        if not self._descriptors:
            raise OSError("the frames did not arrive, since this process has too many open files; raise `ulimit -n`")
        descriptor = self._descriptors.pop()
        try:
            # The clip comes with no frames, but in the shape of one.
            return replace(reply, pixels=map_bytes(descriptor).reshape(-1, *reply.pixels.shape[1:]))
        finally:
            os.close(descriptor)

    async def _reply_in_time(self) -> object:
        limits = {
            Activity.FETCHING: self._setup.sources.timeout_seconds,
            Activity.DECODING: self._setup.decode.timeout_seconds,
        }
        left = dict(limits)
        message: object = Activity.DECODING
        while isinstance(message, Activity):
            phase, began = message, time.monotonic()
            try:
                async with asyncio.timeout(left[phase]):
                    message = await self._receive()
            except TimeoutError:
                await self.stop()
                raise _overdue(phase, limits[phase]) from None
            left[phase] -= time.monotonic() - began
        return message

    async def _send(self, data: bytes) -> None:
        await asyncio.get_running_loop().sock_sendall(self._socket, data)

    async def _receive(self) -> object:
        while (body := take_pickle(self._received)) is None:
            await self._readable()
            data, descriptors, _, _ = socket.recv_fds(self._socket, 1 << 16, 1)
            if not data:
                raise EOFError
            self._received += data
            self._descriptors += descriptors
        return pickle.loads(body)

    async def _readable(self) -> None:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._socket, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(self._socket)


def _overdue(phase: Activity, seconds: float) -> JobError:
    if phase is Activity.FETCHING:
        message = f"fetching took more than {seconds:g} s (sources.timeout_seconds)"
        return JobError(Code.SOURCE_UNAVAILABLE, Stage.FETCH, message)
    return JobError(
        Code.DECODE_TIMEOUT, Stage.DECODE, f"decoding took more than {seconds:g} s (decode.timeout_seconds)"
    )
