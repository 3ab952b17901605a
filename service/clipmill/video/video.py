"""An open video: from a span and a planner to a clip, by the fastest way that is exact."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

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
from clipmill.video.fallback import Fallback, Reason
from clipmill.video.sampling import sample_frames
from clipmill.video.timeline import Timeline, cut, reaches_end, starts_by

_T = TypeVar("_T")


class Video:
    """Closing it closes its source."""

    def __init__(self, source: ByteSource, max_pixels: int, nvdec: Nvdec | None = None) -> None:
        self.source = source
        self.fallbacks: list[Fallback] = []  # for the caller to count and clear
        self._nvdec = nvdec
        self._seeking: SeekingReader | Reason  # or why the video cannot be sought
        self._sequential: SequentialReader | None = None
        try:
            self.container = Container(source, max_pixels)
        except BaseException:
            source.close()
            raise
        try:
            self._seeking = SeekingReader(self.container)
        except SeekUnreliable as error:
            self._seeking = error.reason
        except BaseException:
            self.close()
            raise

    def sample(self, span: Span, planner: Planner) -> Clip | Split:
        self._refuse_open_end_if_cut_off(span)
        seeking = self._seeking
        if self._nvdec and not isinstance(seeking, Reason) and (clip := self._sample_on_gpu(seeking, span, planner)):
            return clip
        return self._with_reader(lambda reader: self._sample(reader, span, planner))

    def read(self, span: Span, work: Callable[[Reader, Timeline], _T]) -> _T:
        """What `work` makes of the span's frames, on the CPU. It is called anew if seeking proves unreliable."""
        self._refuse_open_end_if_cut_off(span)
        return self._with_reader(lambda reader: work(reader, self._cut(reader, span)[0]))

    def _with_reader(self, work: Callable[[Reader], _T]) -> _T:
        if isinstance(self._seeking, Reason):
            reason = self._seeking
        else:
            try:
                return work(self._seeking)
            except SeekUnreliable as error:
                reason = error.reason
        self.fallbacks.append(Fallback("seeking", reason))
        self._sequential = self._sequential or SequentialReader(self.container)
        return work(self._sequential)

    def _sample_on_gpu(self, reader: SeekingReader, span: Span, planner: Planner) -> Clip | Split | None:
        reason = Reason.INTERLACED
        if not reader.opening.frame.interlaced_frame:
            reader.nvdec, began = self._nvdec, time.monotonic()
            try:
                clip = self._sample(reader, span, planner)
                return clip if isinstance(clip, Split) else replace(clip, timings={"nvdec": time.monotonic() - began})
            except (SeekUnreliable, av.FFmpegError) as error:
                reason = error.reason if isinstance(error, SeekUnreliable) else Reason.GPU_ERROR
            finally:
                reader.nvdec = None
        self.fallbacks.append(Fallback("nvdec", reason))
        return None

    def _sample(self, reader: Reader, span: Span, planner: Planner) -> Clip | Split:
        frames, clamped = self._cut(reader, span)
        holds = {Flag.RANGE_CLAMPED: clamped, Flag.DAMAGED_FRAMES: reader.is_damaged(frames.first, frames.last)}
        clip = sample_frames(self.container, reader, frames, planner)
        flags = (*(flag for flag, raised in holds.items() if raised), *clip.flags)
        if isinstance(clip, Split):
            return replace(clip, flags=flags)
        identity = (self.source.fingerprint, frames.first, frames.last, clip.indices, clip.seconds, clip.pixels.shape)
        return replace(clip, flags=flags, key=hashlib.sha256(ascii(identity).encode()).hexdigest()[:32])

    def _cut(self, reader: Reader, span: Span) -> tuple[Timeline, bool]:
        timeline = reader.timeline(span)
        if reaches_end(timeline, span):
            self._refuse_if_cut_off()
            if starts_by(span, timeline.last + 1, timeline.end) and reader.is_damaged(timeline.last, timeline.last):
                raise unreadable(f"the file is damaged, and cannot be read past frame {timeline.last}")
        return cut(timeline, span)

    def _refuse_open_end_if_cut_off(self, span: Span) -> None:
        if span.end_frame is None and span.end_seconds is None:
            self._refuse_if_cut_off()

    def _refuse_if_cut_off(self) -> None:
        if self.container.is_cut_off():
            raise unreadable(cut_off(self.source.size))

    def close(self) -> None:
        if self._sequential is not None:
            self._sequential.close()
        self.container.close()
        self.source.close()
