"""Cut one clip, with the frame numbers, readers and transform that labelled it."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray

from clipmill.clip import Span
from clipmill.errors import Code, JobError
from clipmill.schema.result import Result
from clipmill.video.cut.encoder import Encoder, Encoding
from clipmill.video.cut.picture import Box, Picture
from clipmill.video.cut.sound import sound_frames, sound_track
from clipmill.video.cut.source_check import SourceChanged, SourceCheck
from clipmill.video.decode.reader import Reader
from clipmill.video.image.measure import inside_borders
from clipmill.video.image.transform import Decoded, Orientation, to_rgb
from clipmill.video.pool.heartbeat import heartbeat
from clipmill.video.sampling import progressive
from clipmill.video.timeline import Timeline
from clipmill.video.video import Video

_COPIED_CODECS = ("h264", "hevc", "av1", "vp9", "mpeg4")
_COPY_BYTES = 4 << 20
# Matroska and FLV round times to the millisecond.
_ROUNDING = Fraction(51, 100_000)


@dataclass(frozen=True)
class Cut:
    data: NDArray[np.uint8]  # an array leaves the decoder process without being pickled
    frames: int
    seconds: float
    width: int
    height: int
    sound: bool
    copied: bool = False


def cut_clip(result: Result, encoding: Encoding, video: Video) -> Cut | SourceChanged:
    try:
        return video.read(Span(result.start_frame, result.end_frame), partial(_cut, result, encoding, video))
    except SourceChanged as changed:
        return changed
    except JobError as error:
        if error.code is not Code.RANGE_OUTSIDE_VIDEO:
            raise
        return SourceChanged(error.message)


def _cut(result: Result, encoding: Encoding, video: Video, reader: Reader, frames: Timeline) -> Cut:
    check = SourceCheck(result, frames)
    content = _content(reader, frames) if encoding.crop_borders else None
    if content is None and _can_be_copied(video, reader, frames, encoding):
        for decoded in _decoded(reader, frames, sorted(check.numbers)) if check.numbers else ():
            check.see(decoded)
        check.finish()
        return _copy(video, reader, frames)
    return _encode(video, reader, frames, check, content, encoding)


def _encode(
    video: Video, reader: Reader, frames: Timeline, check: SourceCheck, content: Box | None, encoding: Encoding
) -> Cut:
    numbers, times, tick = _schedule(frames, encoding.fps)
    shown, seconds = Counter(numbers), float(times[-1] * tick)
    encoder = layout = None
    if encoding.sound and (track := sound_track(video.container)):
        layout = "mono" if track.codec_context.layout.nb_channels == 1 else "stereo"
    for decoded in _decoded(reader, frames, sorted(shown.keys() | check.numbers)):
        check.see(decoded)
        if encoder is None:
            picture = Picture.of(decoded, content, encoding.size)
            encoder = Encoder(encoding, picture, times, tick, layout)
        for _ in range(shown[decoded.number]):
            encoder.add_frame(picture.frame(decoded))
    check.finish()
    assert encoder is not None
    sound = bool(layout and encoder.add_sound(sound_frames(video.container, frames.start, seconds, layout)))
    data = np.frombuffer(encoder.finish(), np.uint8)
    return Cut(data, len(numbers), seconds, picture.box.width, picture.box.height, sound)


def _decoded(reader: Reader, frames: Timeline, numbers: Sequence[int]) -> Iterator[Decoded]:
    for decoded in progressive(reader, frames, numbers):
        heartbeat()
        yield decoded


def _schedule(frames: Timeline, fps: Fraction | None) -> tuple[Sequence[int], Sequence[int], Fraction]:
    """The numbers of the frames to show, their times and the end in ticks from 0, and the tick in seconds."""
    ticks = [tick - frames.ticks[0] for tick in frames.ticks]
    if fps is None:
        return range(frames.first, frames.last + 1), ticks, frames.tick
    count = max(math.ceil((ticks[-1] * frames.tick - 2 * _ROUNDING) * fps), 1)
    moments = ((step / fps + _ROUNDING) // frames.tick for step in range(count))
    return [frames.first + bisect_right(ticks, at, hi=frames.count) - 1 for at in moments], range(count + 1), 1 / fps


def _content(reader: Reader, frames: Timeline) -> Box | None:
    """What lies inside the borders that are black in every frame. None if there are none."""
    coming = _decoded(reader, frames, range(frames.first, frames.last + 1))
    size = (first := next(coming)).display_size
    brightest = reduce(np.maximum, (to_rgb(decoded, size, *size) for decoded in coming), to_rgb(first, size, *size))
    rows, columns = inside_borders(brightest.max(axis=2)[None])
    box = Box(columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start)
    return None if (box.width, box.height) == size else box


def _can_be_copied(video: Video, reader: Reader, frames: Timeline, encoding: Encoding) -> bool:
    """Whether the clip is all of an MP4 file, which is as the options ask and which every loader shows rightly."""
    container, opening = video.container, reader.opening
    return (
        container.format == "mov"
        and container.codec in _COPIED_CODECS
        and len(container.input.streams.video) == 1
        and frames.first == 0
        and frames.ends_video  # a fragmented file's index lists only the fragments that have been read
        and frames.count == len(container.stream.index_entries)  # so no edit list hides a frame either
        and not reader.is_damaged(frames.first, frames.last)
        and not container.parameters_change
        and opening.is_plain
        and opening.orientation == Orientation()
        and opening.pixel_aspect == 1
        and not opening.frame.interlaced_frame
        and min(opening.display_size) <= (encoding.size or math.inf)
        and (encoding.sound or not container.input.streams.audio)
        and (encoding.fps is None or _keeps_to(frames, encoding.fps))
    )


def _keeps_to(frames: Timeline, fps: Fraction) -> bool:
    return all(abs(frames.seconds(frames.first + at) - at / fps) <= _ROUNDING for at in range(frames.count + 1))


def _copy(video: Video, reader: Reader, frames: Timeline) -> Cut:
    source, data = video.source, bytearray()
    source.expect(0, source.size)
    while piece := source.read(len(data), _COPY_BYTES):
        data += piece
    sound = sound_track(video.container) is not None
    return Cut(np.frombuffer(data, np.uint8), frames.count, frames.duration, *reader.opening.display_size, sound, True)
