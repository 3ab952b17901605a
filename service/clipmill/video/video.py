"""An open video: from a span and a planner to a clip, by the fastest way that is exact."""

import hashlib
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import TypeVar

import av

from clipmill.clip import Clip, Flag, Planner, Sound, Span, Split
from clipmill.storage.source import ByteSource
from clipmill.video.decode.nvdec import Nvdec
from clipmill.video.decode.reader import Reader
from clipmill.video.decode.seeking import SeekingReader
from clipmill.video.decode.sequential import SequentialReader
from clipmill.video.decode.sound import mono_samples, sound_track
from clipmill.video.demux.container import Container
from clipmill.video.demux.diagnosis import cut_off, unreadable
from clipmill.video.demux.index import SeekUnreliable
from clipmill.video.fallback import Fallback, Reason
from clipmill.video.image.transform import Decoded
from clipmill.video.sampling import describe_video, sample_frames
from clipmill.video.timeline import Timeline, cut, ends_before, reaches_end, starts_by

_T = TypeVar("_T")
# A seeking reader keeps a table of the frames that it is asked for.
_SKIM_FRAMES = 16384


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

    def sound(self, span: Span, start: float, seconds: float) -> Sound:
        """Up to so many seconds of the span's sound, from this second of the span."""

        def work(reader: Reader) -> Sound:
            frames, clamped = self._cut(reader, span)
            left = frames.duration - start if sound_track(self.container) else 0
            samples = mono_samples(self.container, reader, frames.start + start, min(left, seconds))
            video = describe_video(self.container, frames, reader.opening.display_size)
            return Sound(samples, left > seconds, frames.first, frames.last, (Flag.RANGE_CLAMPED,) * clamped, video)

        self._refuse_open_end_if_cut_off(span)
        return self._with_reader(work)

    def skim(self, span: Span, context: int, work: Callable[[Iterator[Decoded]], _T]) -> tuple[_T, Timeline]:
        """What `work` makes of every frame, decoded once and roughly, and the span's timeline.

        The frames may begin before the span and end after it: for a span in frames, by `context` or more.
        `work` is called anew if seeking proves unreliable.
        """

        def by_seeking(reader: SeekingReader) -> tuple[_T, Timeline]:
            wider = replace(
                span,
                start_frame=span.start_frame and max(span.start_frame - context, 0),
                end_frame=span.end_frame if span.end_frame is None else span.end_frame + context,
            )
            timeline = reader.timeline(wider)
            frames, _ = self._cut(reader, span, timeline)
            numbers = range(max(frames.first - context, timeline.first), min(frames.last + context, timeline.last) + 1)
            slices = (numbers[at : at + _SKIM_FRAMES] for at in range(0, len(numbers), _SKIM_FRAMES))
            return work(chain.from_iterable(reader.frames(some, rough=True) for some in slices)), frames

        def from_start() -> tuple[_T, Timeline]:
            with closing(SequentialReader(self.container)) as reader:
                return work(_until_past(reader, span, context)), self._cut(reader, span)[0]

        self._refuse_open_end_if_cut_off(span)
        return self._seek_or(by_seeking, from_start)

    def seekable_frames(self, span: Span) -> range | None:
        """The numbers of the span's frames, if they can be told without decoding."""
        frames = self._seek_or(lambda reader: self._cut(reader, span)[0], lambda: None)
        return None if frames is None else range(frames.first, frames.last + 1)

    def _with_reader(self, work: Callable[[Reader], _T]) -> _T:
        def from_start() -> _T:
            self._sequential = self._sequential or SequentialReader(self.container)
            return work(self._sequential)

        return self._seek_or(work, from_start)

    def _seek_or(self, work: Callable[[SeekingReader], _T], otherwise: Callable[[], _T]) -> _T:
        if isinstance(self._seeking, Reason):
            reason = self._seeking
        else:
            try:
                return work(self._seeking)
            except SeekUnreliable as error:
                reason = error.reason
        self.fallbacks.append(Fallback("seeking", reason))
        return otherwise()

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
        return self._keyed(replace(clip, flags=flags))

    def _keyed(self, clip: Clip) -> Clip:
        shown = (clip.start_frame, clip.end_frame, clip.indices, clip.seconds, clip.pixels.shape)
        key = hashlib.sha256(ascii((self.source.fingerprint, *shown)).encode()).hexdigest()[:32]
        return replace(clip, key=key, others={name: self._keyed(other) for name, other in clip.others.items()})

    def _cut(self, reader: Reader, span: Span, timeline: Timeline | None = None) -> tuple[Timeline, bool]:
        timeline = timeline or reader.timeline(span)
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


def _until_past(reader: SequentialReader, span: Span, context: int) -> Iterator[Decoded]:
    """Frames from the start. Their times cost more to work out the more there are, so it looks ever more seldom."""
    look_at = math.inf if span.end_frame is None and span.end_seconds is None else 2 * context + 64
    for decoded in reader.every_frame():
        yield decoded
        if decoded.number >= look_at:
            earlier = decoded.number - context
            if ends_before(span, earlier, reader.timeline(Span(0, 0)).seconds(earlier)):
                return
            look_at *= 1.125
