"""Decode in the test's own process, and make or read videos with the ffmpeg program."""

import asyncio
import subprocess
from contextlib import AsyncExitStack
from operator import methodcaller

import av
import numpy as np
import pytest

from clipmill.clip import Span
from clipmill.errors import JobError
from clipmill.settings.sources import DecodeSettings, SourceSettings
from clipmill.storage.fetcher import Fetcher
from clipmill.storage.source import origin
from clipmill.video.decode.nvdec import Nvdec
from clipmill.video.pool.decoder import Decoder
from clipmill.video.pool.ipc import Call, Setup
from tests.support.programs import need
from tests.support.videos import Take, number_of

ALL = Take(100_000)
_run = asyncio.new_event_loop().run_until_complete


class InProcess:
    """What the pool and a decoder do, less the process. With no source settings it may read anything."""

    def __init__(self, decode=None, gpu=None, **sources):
        settings = SourceSettings(**sources)
        self._fetcher = Fetcher(settings, read_anything=not sources)
        setup = Setup(settings.local_roots if sources else None, DecodeSettings(**decode or {}), gpu)
        self._decoder = Decoder(setup, lambda start, stop: _run(self._file.read(start, stop, self.meter)))

    def sample(self, url, span=None, planner=None, batch=None):
        url, stack, remote = str(url), AsyncExitStack(), None
        if origin(url):
            fetched = _run(stack.enter_async_context(self._fetcher.open(url, batch, whole=span is None)))
            self._file, self.meter = fetched.file, fetched.meter
            remote = (self._file.fingerprint, self._file.size)
        work = methodcaller("sample", span or Span(), planner or Take())
        reply = self._decoder.reply(Call(url, work, batch, remote=remote))
        if remote:
            _run(stack.aclose())
        self.fallbacks = reply.fallbacks
        assert not reply.traceback, reply.traceback
        if reply.error:
            raise reply.error
        return reply.value

    def refusal(self, url, span=None):
        with pytest.raises(JobError) as caught:
            self.sample(url, span)
        return caught.value


class AsOnGpu(Nvdec):
    """FFmpeg's own decoders, kept and fed in the way that NVDEC's are."""

    def __init__(self):
        super().__init__(0)
        self.made = 0

    def context(self, codec):
        self.made += 1
        return av.CodecContext.create(codec, "r")


def sample(url, span=None, planner=None):
    return InProcess().sample(url, span, planner)


def refusal(url, span=None):
    return InProcess().refusal(url, span)


def numbers(clip):
    return tuple(number_of(rgb) for rgb in clip.pixels)


def ffmpeg(*arguments):
    """Run the program, and return what it printed."""
    command = [need("ffmpeg"), "-v", "error", "-y", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def concatenated(path, parts):
    """Joined by the ffmpeg program, without encoding again."""
    path.with_suffix(".txt").write_text("".join(f"file '{part}'\n" for part in parts))
    ffmpeg("-f", "concat", "-safe", 0, "-i", path.with_suffix(".txt"), "-c", "copy", path)
    return path


def ffmpeg_frames(path, width, height):
    """Every frame of a plain decode by the ffmpeg program."""
    raw = ffmpeg(
        "-i", path, "-vsync", "passthrough", "-s", f"{width}x{height}", "-pix_fmt", "rgb24", "-f", "rawvideo", "-"
    )
    return np.frombuffer(raw, np.uint8).reshape(-1, height, width, 3)


def packet_places(path):
    """Each video packet's byte position and size."""
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]
