"""A decoder process: answers the pool's calls, one at a time, until the pool goes away."""

import ctypes
import os
import pickle
import resource
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

import av

from clipmill.clip import Clip, Split
from clipmill.errors import Code, JobError, Stage, StoreDown
from clipmill.redact import redact_text
from clipmill.storage import Sources
from clipmill.storage.source import Meter
from clipmill.video.decode.nvdec import Nvdec
from clipmill.video.demux.diagnosis import unreadable
from clipmill.video.pool.ipc import OPEN_VIDEOS, Activity, Call, Setup, memory_file, pack, take_pickle
from clipmill.video.video import Video

_PR_SET_PDEATHSIG = 1


class Decoder:
    """The videos that a process has open."""

    def __init__(self, setup: Setup, meter: Meter) -> None:
        self._setup = setup
        self._meter = meter
        self._sources = Sources(setup.sources, meter, setup.read_anything)
        self._nvdec = None if setup.gpu is None else Nvdec(setup.gpu)
        self._open: dict[str, tuple[int | None, Video]] = {}  # by URL, the latest last, each with its batch

    def decode(self, call: Call, pixels: BinaryIO) -> Clip | Split:
        """A clip's frames are written to `pixels`."""
        began = time.monotonic()
        self._meter.reset()
        video = self._video(call)
        try:
            clip = video.sample(call.span, call.planner, pixels)
        except BaseException as error:
            if not (isinstance(error, JobError) and error.code is Code.RANGE_OUTSIDE_VIDEO):
                self._open.pop(call.url)[1].close()
            raise
        fetch = self._meter.seconds
        return replace(clip, timings={"fetch": fetch, "decode": time.monotonic() - began - fetch, **clip.timings})

    def _video(self, call: Call) -> Video:
        batch, video = self._open.pop(call.url, (None, None))
        if video is None or call.batch is None or call.batch != batch:
            known = video
            try:
                source = self._sources.open(call.url, call.allowed_files)
                if known is not None and source.fingerprint == known.source.fingerprint:
                    source.close()
                    known = None
                else:
                    video = Video(source, self._setup.decode.max_pixels, self._nvdec)
            finally:
                if known is not None:
                    known.close()
        assert video is not None
        self._open[call.url] = (call.batch, video)
        if len(self._open) > OPEN_VIDEOS:
            self._open.pop(next(iter(self._open)))[1].close()
        return video

    def reply(self, request: bytearray, pixels: BinaryIO) -> Clip | Split | Exception:
        try:
            return self.decode(pickle.loads(request), pixels)
        except (JobError, StoreDown) as error:
            return error
        except MemoryError:
            message = f"decoding needs more than {self._setup.decode.max_memory_bytes} bytes (decode.max_memory_bytes)"
            return JobError(Code.VIDEO_TOO_LARGE, Stage.DECODE, message)
        except av.FFmpegError as error:
            return unreadable(f"FFmpeg cannot turn the video's frames into RGB: {error.strerror}")
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            message = f"{type(error).__name__} in {place.name}, line {place.lineno}: {redact_text(str(error))}"
            return JobError(Code.INTERNAL_ERROR, Stage.DECODE, message)


def _serve(pool: socket.socket) -> None:
    received = bytearray()

    def receive() -> bytearray:
        while (body := take_pickle(received)) is None:
            if not (data := pool.recv(1 << 16)):
                raise EOFError
            received.extend(data)
        return body

    setup: Setup = pickle.loads(receive())
    decoder = Decoder(
        setup,
        Meter(
            setup.sources.max_read_bytes,
            lambda fetching: pool.sendall(pack(Activity.FETCHING if fetching else Activity.DECODING)),
        ),
    )
    # Unlike the address space, the data segment leaves out what CUDA and thread pools merely reserve.
    with suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_DATA, (setup.decode.max_memory_bytes,) * 2)
    pool.sendall(pack(Activity.WAITING))
    while True:
        request = receive()
        with memory_file() as pixels:
            reply = decoder.reply(request, pixels)
            pixels.flush()
            data = pack(reply)
            sent = socket.send_fds(pool, [data], [pixels.fileno()]) if isinstance(reply, Clip) else 0
        if sent < len(data):
            pool.sendall(data[sent:])


def main() -> None:
    # A service manager signals every process of a unit, and the parent may still want its clips.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.nice(10)  # decoders want every core, and the engine's few threads must never wait behind them
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        # A process that spins inside FFmpeg would never notice that its socket has closed.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    with suppress(EOFError, ConnectionError):
        _serve(socket.socket(fileno=int(sys.argv[1])))


if __name__ == "__main__":
    main()
