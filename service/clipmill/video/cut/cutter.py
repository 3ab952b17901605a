"""Cut one clip, with the frame numbers, readers and transform that labelled it."""

from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from functools import partial, reduce
from itertools import chain

import numpy as np
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

from clipmill.clip import Span
from clipmill.schema.result import Result
from clipmill.schema.timed import TimedText
from clipmill.video.cut.encoder import Encoding, Mp4
from clipmill.video.cut.picture import Box, Picture, WrongShape
from clipmill.video.cut.source_check import LabelledFrames, SourceChanged, read_labelled
from clipmill.video.decode.reader import Reader
from clipmill.video.decode.sound import sound_frames, sound_track
from clipmill.video.image.borders import inside_borders
from clipmill.video.image.transform import Orientation, matrix, to_rgb
from clipmill.video.lengths import ROUNDING, fitted, frames_in
from clipmill.video.timeline import Timeline, cut
from clipmill.video.video import Video


@dataclass(frozen=True)
class Cut:
    data: NDArray[np.uint8]  # an array leaves the decoder process without being pickled
    frames: int
    seconds: float
    width: int
    height: int
    sound: bool
    copied: bool  # whether the pictures were not encoded again
    start_frame: int
    end_frame: int
    offset: float  # when its first frame appears in the labelled clip


def cut_clip(
    result: Result, encoding: Encoding, video: Video, event: TimedText | None = None
) -> Cut | SourceChanged | WrongShape:
    """All of the labelled clip, or one of its events."""
    try:
        return read_labelled(result, video, partial(_cut, event, encoding, video))
    except WrongShape as refusal:
        return refusal


def _cut(event: TimedText | None, encoding: Encoding, video: Video, labelled: LabelledFrames) -> Cut:
    reader, source, layout = labelled.reader, video.container, None
    frames = _frames_of(event, labelled.timeline) if event else labelled.timeline
    if encoding.sound and (track := sound_track(source)):
        layout = "mono" if track.codec_context.layout.nb_channels == 1 else "stereo"
    numbers, times, tick = _schedule(frames, encoding)
    content = _content(labelled, frames) if encoding.crop_borders else None
    picture, copied = Picture.of(reader.opening, content, encoding.size, encoding.multiple_of), False
    if len(numbers) == frames.count and _can_be_copied(video, reader, frames, picture, encoding.fps):
        with closing(source.reopened()) as whole:
            copied = (file := Mp4(picture, frames.tick, layout)).copy(whole, reader.clock(0).origins[0])
    if copied:
        deque(labelled.decode(()), 0)  # the pictures must still be those that were labelled
    else:
        coming = labelled.decode(shown := Counter(numbers))
        picture = Picture.of(first := next(coming), content, encoding.size, encoding.multiple_of)
        repeated = (picture.frame(one) for one in chain([first], coming) for _ in range(shown[one.number]))
        (file := Mp4(picture, tick, layout)).encode(repeated, times, encoding)
    seconds = float(times[-1] * tick)
    sound = bool(layout and file.add_sound(sound_frames(source, reader, frames.start, seconds, layout)))
    data = np.frombuffer(file.finish(), np.uint8)
    place = frames.first, frames.last, labelled.timeline.seconds(frames.first)
    return Cut(data, len(numbers), seconds, picture.box.width, picture.box.height, sound, copied, *place)


def _frames_of(event: TimedText, clip: Timeline) -> Timeline:
    """Those that a job with its seconds would get, so events that meet share no frame and lose none."""
    start, end = event["start_seconds"], event["end_seconds"]
    if not 0 <= start <= end or start >= clip.duration:
        raise WrongShape(f"the event from {start:g} to {end:g} s is no part of its clip of {clip.duration:.3f} s")
    return cut(clip, Span(start_seconds=clip.start + start, end_seconds=min(clip.start + end, clip.end)))[0]


def _schedule(frames: Timeline, encoding: Encoding) -> tuple[Sequence[int], Sequence[int], Fraction]:
    """The numbers of the frames to show, their times and the end in ticks from 0, and the tick in seconds."""
    ticks, fps = [tick - frames.ticks[0] for tick in frames.ticks], encoding.fps
    whole = frames_in(ticks, 0, frames.count, frames.tick, fps)
    if (count := fitted(whole, encoding.frames or [whole])) is None:
        lengths = ", ".join(map(str, encoding.frames or ()))
        raise WrongShape(
            f"its {whole} frames fill none of the lengths {lengths}, or would lose over a fifth of what was labelled; "
            "label the clips that `split --frames` gives"
        )
    if fps is None:
        return range(frames.first, frames.first + count), ticks[: count + 1], frames.tick
    moments = ((step / fps + ROUNDING) // frames.tick for step in range(count))
    return [frames.first + bisect_right(ticks, at, hi=frames.count) - 1 for at in moments], range(count + 1), 1 / fps


def _content(labelled: LabelledFrames, frames: Timeline) -> Box | None:
    """What lies inside the borders that are black in every frame. None if there are none."""
    coming = labelled.decode(range(frames.first, frames.last + 1))
    size = (first := next(coming)).display_size
    pictures = (to_rgb(decoded, size, *size).transpose(2, 0, 1) for decoded in chain([first], coming))
    rows, columns = inside_borders(reduce(np.maximum, channels) for channels in pictures)
    box = Box(columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start)
    return None if (box.width, box.height) == size else box


def _can_be_copied(video: Video, reader: Reader, frames: Timeline, picture: Picture, fps: Fraction | None) -> bool:
    """Whether the clip is all of an MP4 file, whose pictures are already as the encoder would make them."""
    container, opening = video.container, reader.opening
    return (
        (container.format, container.codec, opening.frame.format.name) == ("mov", "h264", "yuv420p")
        and frames.first == 0
        and frames.ends_video  # a fragmented file's index lists only the fragments that have been read
        and frames.count == len(container.stream.index_entries)  # so no edit list hides a frame either
        and not reader.is_damaged(frames.first, frames.last)
        and opening.is_plain
        and opening.orientation == Orientation()
        and not opening.frame.interlaced_frame
        and opening.frame.color_range != ColorRange.JPEG
        and matrix(opening.frame) == picture.matrix
        and picture.box == (0, 0, *opening.display_size) == (0, 0, opening.frame.width, opening.frame.height)
        and (fps is None or _keeps_to(frames, fps))
    )


def _keeps_to(frames: Timeline, fps: Fraction) -> bool:
    return all(abs(frames.seconds(frames.first + at) - at / fps) <= ROUNDING for at in range(frames.count + 1))
