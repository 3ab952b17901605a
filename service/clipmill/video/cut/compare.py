"""Tell a copy of a clip from another take of its scene, which has nearly the same perceptual hash."""

from bisect import bisect_right
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clipmill.clip import Span
from clipmill.video.decode.reader import Reader
from clipmill.video.image.transform import to_rgb
from clipmill.video.pool.heartbeat import heartbeat
from clipmill.video.sampling import progressive
from clipmill.video.timeline import Timeline
from clipmill.video.video import Video

_MOMENTS, _SIDE = 12, 64
_NEAR_SECONDS = Fraction(1, 10)  # a copy at another frame rate shows each moment so much earlier or later
_NOISE_LEVELS = 24
_NOISE_QUANTILE, _NOISE_FACTOR = 0.9, 8


class Likeness(NamedTuple):
    """Small RGB pictures of evenly spaced moments of a clip: 440 kB."""

    frames: NDArray[np.uint8]
    darkest: NDArray[np.uint8]  # of the frames near each moment
    brightest: NDArray[np.uint8]
    frame_count: int  # of the whole clip


def likeness(span: Span, video: Video) -> Likeness:
    """Work for a decoder process."""
    return video.read(span, _likeness)


def _likeness(reader: Reader, frames: Timeline) -> Likeness:
    ticks, near = frames.ticks, _NEAR_SECONDS / frames.tick

    def on_screen(tick: Fraction) -> int:
        return frames.first + max(bisect_right(ticks, tick, hi=frames.count) - 1, 0)

    moments = [ticks[0] + (ticks[-1] - ticks[0]) * Fraction(2 * at + 1, 2 * _MOMENTS) for at in range(_MOMENTS)]
    around = [range(on_screen(moment - near), on_screen(moment + near) + 1) for moment in moments]
    small = {}
    for decoded in progressive(reader, frames, sorted(set().union(*around))):
        heartbeat()
        small[decoded.number] = to_rgb(decoded, decoded.display_size, _SIDE, _SIDE).copy()
    stacks = [np.stack([small[number] for number in numbers]) for numbers in around]
    return Likeness(
        np.stack([small[on_screen(moment)] for moment in moments]),
        np.stack([stack.min(axis=0) for stack in stacks]),
        np.stack([stack.max(axis=0) for stack in stacks]),
        frames.count,
    )


def same_footage(one: Likeness, other: Likeness) -> bool:
    """Encoding and scaling change the whole picture a little. In another take, some part of it changes much."""
    pairs = (one, other), (other, one)
    # A copy at a lower frame rate lacks some of the other's frames, so only its own are looked for.
    return all(_lies_within(part.frames, whole) for part, whole in pairs if part.frame_count <= whole.frame_count)


def _lies_within(frames: NDArray[np.uint8], other: Likeness) -> bool:
    signed = frames.astype(np.int16)
    beyond = np.maximum(signed - other.brightest, other.darkest - signed).max(axis=3).clip(0)
    return bool(beyond.max() <= _NOISE_LEVELS + _NOISE_FACTOR * np.quantile(beyond, _NOISE_QUANTILE))
