"""Take some moments of one clip, and look for them in another."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clipmill.schema.result import Result
from clipmill.video.compare.alignment import Alignment, Floats, Pictures, align, frames_at
from clipmill.video.compare.difference import stamp
from clipmill.video.cut.source_check import LabelledFrames, SourceChanged, read_labelled
from clipmill.video.image.transform import to_rgb
from clipmill.video.pool.heartbeat import heartbeat
from clipmill.video.timeline import choose
from clipmill.video.video import Video

_MOMENTS, _SIDE, _THUMBNAIL_SIDE, _CELLS = 16, 128, 48, 64
_OUTLINE_MOMENTS, _OUTLINE_SIDE = 4, 16
_NEAR_SECONDS = 0.1  # a copy at another frame rate shows each moment so much earlier or later
_TELLING_LEVELS = 8, 64  # less is noise, and more may be a stamp
LEAST_LENGTH = 0.7
"""The share of a clip that its copy must last."""
_CROPPED_AREA = 0.93


class Moments(NamedTuple):
    """Small pictures of evenly spaced frames of a clip: 790 kB."""

    rgb: NDArray[np.uint8]  # by moment, colour, row and column
    times: Floats
    seconds: float  # of the whole clip


class Copy(NamedTuple):
    """Two clips are the same footage. A flaw is 1 if only the moments have it, and -1 if only the other clip does."""

    stamped: int
    cropped: int


def moments_of(result: Result, video: Video) -> Moments | SourceChanged:
    def take(labelled: LabelledFrames) -> Moments:
        numbers = choose(frames := labelled.timeline, _MOMENTS)
        rgb = np.stack([*_pictures(labelled, numbers, _SIDE)])
        return Moments(rgb, np.array([*map(frames.seconds, numbers)]), frames.duration)

    return read_labelled(result, video, take)


def outline_of(result: Result, video: Video) -> Floats | SourceChanged:
    """A vector that is nearer to a plain copy's than to another take's."""

    def take(labelled: LabelledFrames) -> Floats:
        numbers = choose(labelled.timeline, _OUTLINE_MOMENTS)
        grey = _grey(np.stack([*_pictures(labelled, numbers, _OUTLINE_SIDE)])).astype(np.float32)
        return np.resize(grey - grey.mean(), _OUTLINE_MOMENTS * _OUTLINE_SIDE**2)

    return read_labelled(result, video, take)


def compare(others: Sequence[Moments], result: Result, video: Video) -> list[Copy | None] | SourceChanged:
    """A copy at a lower frame rate lacks some frames, so the moments should be from the clip with the lower one."""
    return read_labelled(result, video, partial(_compare, others))


def _compare(others: Sequence[Moments], labelled: LabelledFrames) -> list[Copy | None]:
    """It decodes twice: all frames to align the clips, and then those near each moment, larger."""
    frames = labelled.timeline
    starts = (np.array(frames.ticks) - frames.ticks[0]) * float(frames.tick)
    every = _pictures(labelled, range(frames.first, frames.last + 1), _THUMBNAIL_SIDE)
    thumbnails = Pictures.of(np.stack([*map(_grey, every)]))
    alignments = [_aligned(moments, thumbnails, starts) for moments in others]
    near = [_near(moments, found, starts) for moments, found in zip(others, alignments, strict=True)]
    numbers = sorted({number for each in near for some in each.values() for number in some})
    larger = dict(zip(numbers, _pictures(labelled, [frames.first + at for at in numbers], _SIDE), strict=True))
    return [
        _judged(moments, found, thumbnails, {at: np.stack([larger[n] for n in some]) for at, some in each.items()})
        if found and each
        else None
        for moments, found, each in zip(others, alignments, near, strict=True)
    ]


def _pictures(labelled: LabelledFrames, numbers: Sequence[int], side: int) -> Iterator[NDArray[np.uint8]]:
    for decoded in labelled.decode(numbers):
        yield to_rgb(decoded, decoded.display_size, side, side).transpose(2, 0, 1).copy()


def _grey(rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.asarray(rgb.sum(axis=-3, dtype=np.uint16) // 3, np.uint8)


def _aligned(moments: Moments, thumbnails: Pictures, starts: Floats) -> Alignment | None:
    heartbeat()
    if min(moments.seconds, starts[-1]) < LEAST_LENGTH * max(moments.seconds, starts[-1]):
        return None
    grey = Pictures.of(_grey(moments.rgb))
    halved = grey.pixels.reshape(-1, _SIDE // 2, 2, _SIDE // 2, 2).mean(axis=(2, 4), dtype=np.float32)
    return align(grey.of_these(halved), moments.times, moments.seconds, thumbnails, starts)


def _near(moments: Moments, alignment: Alignment | None, starts: Floats) -> dict[int, list[int]]:
    """For each moment that the clip shows, the frames of which one should be it. The likeliest comes first."""
    if alignment is None:
        return {}
    times = moments.times + alignment.offset
    (first, _), (last, _) = (frames_at(times + shift, starts) for shift in (-_NEAR_SECONDS, _NEAR_SECONDS))
    likeliest, shown = frames_at(times + starts[-1] / (len(starts) - 1) / 2, starts)
    return {at: [int(likeliest[at]), *range(first[at], last[at] + 1)] for at in np.flatnonzero(shown).tolist()}


def _judged(
    moments: Moments, alignment: Alignment, clip: Pictures, near: Mapping[int, NDArray[np.uint8]]
) -> Copy | None:
    heartbeat()
    rgb, grey = moments.rgb[[*near]], Pictures.of(_grey(moments.rgb))
    grey, places = grey.of_these(grey.pixels[[*near]]), alignment.shared(_CELLS)
    pairs = zip(grey.of_these(rgb).at(alignment.places(places)), near.values(), strict=True)
    differences = [own - clip.of_these(frames).at(places) for own, frames in pairs]
    lasting = np.median([each[0] for each in differences], axis=0)
    closest = (
        (np.abs(each - lasting).clip(*_TELLING_LEVELS) ** 2).sum(axis=(1, 2, 3)).argmin() for each in differences
    )
    same = np.stack([frames[at] for frames, at in zip(near.values(), closest, strict=True)])
    alignment = alignment.refined(grey, clip.of_these(_grey(same)), _CELLS)
    places = alignment.shared(_CELLS)
    stamped = stamp(grey.of_these(rgb).at(alignment.places(places)), clip.of_these(same).at(places))
    area = abs(float(alignment.scale.prod()))
    return None if stamped is None else Copy(stamped, (1 / area < _CROPPED_AREA) - (area < _CROPPED_AREA))
