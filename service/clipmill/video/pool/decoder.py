"""A decoder process: answers the pool's calls, one at a time, until the pool goes away."""

import ctypes
import os
import resource
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress

import av
from cachetools import LRUCache

from clipmill.errors import Code, JobError, Stage, StoreDown
from clipmill.storage.local import open_local
from clipmill.storage.ranges import RangeReader, ReadRange
from clipmill.storage.source import ByteSource
from clipmill.video.decode.nvdec import Nvdec
from clipmill.video.demux.diagnosis import unreadable
from clipmill.video.pool.heartbeat import send_heartbeats_with
from clipmill.video.pool.ipc import OPEN_VIDEOS, Call, Channel, Heartbeat, RangeRequest, Reply, Setup
from clipmill.video.video import Video

_PR_SET_PDEATHSIG = 1


class Decoder:
    """The videos that a process has open."""

    def __init__(self, setup: Setup, read_range: ReadRange) -> None:
        self._setup = setup
        self._read_range = read_range
        self._nvdec = None if setup.gpu is None else Nvdec(setup.gpu)
        self._open: LRUCache[str, tuple[int | None, Video]] = LRUCache(OPEN_VIDEOS)  # by URL, each with its batch

    def reply(self, call: Call) -> Reply:
        reply, began = Reply(), time.monotonic()
        try:
            self._run(call, reply)
        except (JobError, StoreDown) as error:
            reply.error = error
        except MemoryError:
            message = f"decoding needs more than {self._setup.decode.max_memory_bytes} bytes (decode.max_memory_bytes)"
            reply.error = JobError(Code.VIDEO_TOO_LARGE, Stage.DECODE, message)
        except av.FFmpegError as error:
            reply.error = unreadable(f"FFmpeg cannot turn the video's frames into RGB: {error.strerror}")
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            message = f"{type(error).__name__} in {place.name}, line {place.lineno}: {error}"
            reply.error, reply.traceback = JobError(Code.INTERNAL_ERROR, Stage.DECODE, message), traceback.format_exc()
        reply.seconds = time.monotonic() - began
        return reply

    def _run(self, call: Call, reply: Reply) -> None:
        video = self._video(call)
        try:
            reply.value = call.work(video)
        except BaseException as error:
            if not (isinstance(error, JobError) and error.code is Code.RANGE_OUTSIDE_VIDEO):
                self._open.pop(call.url)[1].close()
            raise
        finally:
            reply.fallbacks, video.fallbacks = tuple(video.fallbacks), []

    def _video(self, call: Call) -> Video:
        batch, video = self._open.pop(call.url, (None, None))
        if video is None or call.remote or call.batch is None or call.batch != batch:
            known = video
            try:
                source = self._source(call)
                if known is not None and source.fingerprint == known.source.fingerprint:
                    source.close()
                    known = None
                else:
                    video = Video(source, self._setup.decode.max_pixels, self._nvdec)
            finally:
                if known is not None:
                    known.close()
        assert video is not None
        if len(self._open) == OPEN_VIDEOS:
            _, (_, oldest) = self._open.popitem()
            oldest.close()
        self._open[call.url] = (call.batch, video)
        return video

    def _source(self, call: Call) -> ByteSource:
        if call.remote:
            return RangeReader(*call.remote, self._read_range)
        return open_local(call.url, self._setup.local_roots, call.allowed_files)


def _serve(pool: Channel) -> None:
    def read_range(start: int, stop: int) -> bytes:
        pool.send(RangeRequest(start, stop))
        answer: bytes | Exception = pool.receive()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def beat(done: float) -> None:
        pool.send(Heartbeat(done))
        pool.receive()

    send_heartbeats_with(beat)
    setup: Setup = pool.receive()
    decoder = Decoder(setup, read_range)
    # Unlike the address space, the data segment leaves out what CUDA and thread pools merely reserve.
    with suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_DATA, (setup.decode.max_memory_bytes,) * 2)
    pool.send(Reply())
    while True:
        pool.send(decoder.reply(pool.receive()))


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
        _serve(Channel(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2])))


if __name__ == "__main__":
    main()
