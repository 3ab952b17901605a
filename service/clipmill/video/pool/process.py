"""The pool's handle on one decoder process: start it, ask it, time it and kill it."""

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from clipmill.concurrency import first_of
from clipmill.errors import ClipmillError, Code, JobError, Stage, StoreDown
from clipmill.storage.fetcher import Fetched
from clipmill.video.pool.ipc import Call, Channel, Heartbeat, RangeRequest, Reply, Setup, memory_file

_START_SECONDS = 300
# A decoder parses strangers' files, so it gets no password or key: only what Python, libraries and CUDA start with.
_INHERITED = (
    "PATH", "HOME", "TMPDIR", "LANG", "LC_ALL", "LC_CTYPE", "PYTHONHOME", "PYTHONUTF8", "PYTHONDONTWRITEBYTECODE",
    "PYTHONPYCACHEPREFIX", "LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_LIBRARY_PATH", "MALLOC_ARENA_MAX",
    "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_MPS_PIPE_DIRECTORY",
)  # fmt: skip
# A larger range is copied in a thread, so that the event loop goes on.
_INLINE_BYTES = 512 << 10


class DecoderProcess:
    """Takes one call at a time. After a crash or a time-out it is not `alive`, and can be started again."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._child: subprocess.Popen[bytes] | None = None
        self._killed = False

    @property
    def alive(self) -> bool:
        return self._child is not None and self._child.poll() is None and not self._killed

    async def start(self) -> None:
        await self.stop()
        self._killed = False
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        self._channel = Channel(ours, memory_file())
        descriptors = [theirs.fileno(), self._channel.file]
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        with theirs:
            # Not multiprocessing: that imports the parent's main module again, and with it perhaps torch.
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "clipmill.video.pool.decoder", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=inherited | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C is for the parent. A session of its own would also undo the nice value
            )
        try:
            async with asyncio.timeout(_START_SECONDS):
                self._channel.send(self._setup)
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
        self._channel.socket.close()
        del self._channel
        # A process in a read from a dead mount outlasts SIGKILL. Popen reaps it later.
        with suppress(subprocess.TimeoutExpired):
            status = await asyncio.to_thread(child.wait, 5)
            return f"exit status {status}" if status >= 0 else f"signal {-status}, {signal.strsignal(-status)}"
        return "it does not respond"

    async def run(
        self, call: Call, fetched: Fetched | None, on_progress: Callable[[float], None] | None = None
    ) -> Reply:
        """The reply's seconds, like the time limit, leave out the waits for ranges."""
        limit = self._setup.decode.timeout_seconds
        deadline, waited = time.monotonic() + limit, 0.0
        try:
            self._channel.send(call)
            while True:
                async with asyncio.timeout(deadline + waited - time.monotonic()):
                    message: Reply | RangeRequest | Heartbeat = await self._receive()
                if isinstance(message, Reply):
                    message.seconds = max(message.seconds - waited, 0)
                    return message
                if isinstance(message, Heartbeat):
                    deadline = time.monotonic() + limit - waited
                    if fetched:
                        fetched.meter.restart_limit()
                    if on_progress:
                        on_progress(message.done)
                    self._channel.send(None)
                    continue
                assert fetched is not None
                asked = time.monotonic()
                await self._send_range(message, fetched)
                waited += time.monotonic() - asked
        except (EOFError, ConnectionError):
            raise JobError(Code.DECODER_CRASHED, Stage.DECODE, f"the decoder died ({await self.stop()})") from None
        except TimeoutError:
            await self.stop()
            overdue = f"decoding took more than {limit:g} s (decode.timeout_seconds)"
            raise JobError(Code.DECODE_TIMEOUT, Stage.DECODE, overdue) from None
        except Exception:
            await self.stop()  # it may still be waiting for an answer
            raise

    async def _send_range(self, request: RangeRequest, fetched: Fetched) -> None:
        try:
            # The decoder is silent meanwhile, so receiving ends only if it dies or is killed.
            data = await first_of(fetched.file.read(*request, fetched.meter), self._receive())
        except (JobError, StoreDown) as error:
            self._channel.send(error)
        else:
            if len(data) <= _INLINE_BYTES:
                self._channel.send(pickle.PickleBuffer(data))
            else:
                await asyncio.to_thread(self._channel.send, pickle.PickleBuffer(data))

    async def _receive(self) -> Any:
        loop, channel, ready = asyncio.get_running_loop(), self._channel, asyncio.Event()
        loop.add_reader(descriptor := channel.socket.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(descriptor)
        return channel.receive()
