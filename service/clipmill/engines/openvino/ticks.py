"""Give frames their true times in a library that knows only a frame's place in a video, and a frame rate."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from clipmill.clip import Clip

_TICKS_A_FRAME = 32


@dataclass(frozen=True)
class SparseVideo:
    """A video at a high frame rate, blank but for the frames at `indices`. Blank frames take up no real memory."""

    pixels: NDArray[np.uint8]
    indices: list[int]
    fps: float


def spread_over_time(clip: Clip) -> SparseVideo:
    """A frame's index over the rate is its time, to within a 64th of the mean gap unless frames crowd."""
    fps = _TICKS_A_FRAME * len(clip.seconds) / max(clip.seconds[-1], 0.001)
    indices: list[int] = []
    for time in clip.seconds:
        indices.append(max(round(time * fps), indices[-1] + 1 if indices else 0))
    pixels = np.zeros((indices[-1] + 1, *clip.pixels.shape[1:]), np.uint8)
    pixels[indices] = clip.pixels
    return SparseVideo(pixels, indices, fps)
