"""An open video: from a span and a planner to a clip, by the fastest way that is exact."""

import hashlib
import time
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

import av

from clipmill.clip import Clip, Flag, Planner, Span, Split
from clipmill.storage.source import ByteSource
from clipmill.video.decode.nvdec import Nvdec
from clipmill.video.decode.reader import Reader
from clipmill.video.decode.seeking import SeekingReader
from clipmill.video.decode.sequential import SequentialReader
from clipmill.video.demux.container import Container
from clipmill.video.demux.diagnosis import cut_off, unreadable
from clipmill.video.demux.index import SeekUnreliable
from clipmill.video.sampling import sample_frames
from clipmill.video.timeline import cut, reaches_end, starts_by


class Video:
    """Closing it closes its source. A clip's frames go to a file, and the clip holds only their shape."""

    def __init__(self, source: ByteSource, max_pixels: int, nvdec: Nvdec | None = None) -> None:
        self.source = source
        self._nvdec = nvdec
        self._seeking: SeekingReader | None = None
        self._sequential: SequentialReader | None = None
        try:
            self._container = Container(source, max_pixels)
        except BaseException:
            source.close()
            raise
        try:
            with suppress(SeekUnreliable):
                self._seeking = SeekingReader(self._container)
        except BaseException:
            self.close()
            raise

    def sample(self, span: Span, planner: Planner, pixels: BinaryIO) -> Clip | Split:
        if span.end_frame is None and span.end_seconds is None:
            self._refuse_if_cut_off()
        if self._seeking is not None:
            if self._nvdec is not None and not self._seeking.opening.frame.interlaced_frame:
                self._seeking.nvdec, began = self._nvdec, time.monotonic()
                with suppress(SeekUnreliable, av.FFmpegError):
                    clip = self._sample(self._seeking, span, planner, pixels)
                    return (
                        clip if isinstance(clip, Split) else replace(clip, timings={"nvdec": time.monotonic() - began})
                    )
            self._seeking.nvdec = None
            with suppress(SeekUnreliable):
                return self._sample(self._seeking, span, planner, pixels)
        self._sequential = self._sequential or SequentialReader(self._container)
        return self._sample(self._sequential, span, planner, pixels)

    def _sample(self, reader: Reader, span: Span, planner: Planner, pixels: BinaryIO) -> Clip | Split:
        timeline = reader.timeline(span)
        if reaches_end(timeline, span):
            self._refuse_if_cut_off()
            if starts_by(span, timeline.last + 1, timeline.end) and reader.is_damaged(timeline.last, timeline.last):
                raise unreadable(f"the file is damaged, and cannot be read past frame {timeline.last}")
        frames, clamped = cut(timeline, span)
        doubts = {Flag.RANGE_CLAMPED: clamped, Flag.DAMAGED_FRAMES: reader.is_damaged(frames.first, frames.last)}
        clip = sample_frames(reader, frames, planner, pixels)
        flags = (*(flag for flag, raised in doubts.items() if raised), *clip.flags)
        if isinstance(clip, Split):
            return replace(clip, flags=flags)
        identity = (self.source.fingerprint, frames.first, frames.last, clip.indices, clip.seconds, clip.pixels.shape)
        return replace(clip, flags=flags, key=hashlib.sha256(ascii(identity).encode()).hexdigest()[:32])

    def _refuse_if_cut_off(self) -> None:
        if self._container.is_cut_off():
            raise unreadable(cut_off(self.source.size))

    def close(self) -> None:
        if self._sequential is not None:
            self._sequential.close()
        self._container.close()
        self.source.close()
