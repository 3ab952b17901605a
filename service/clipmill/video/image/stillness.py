"""Tell frames in which there is nothing to see from dark or faint ones, whatever their grain. Pure."""

import math
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from clipmill.video.image.borders import BLACK_LEVEL

BLACK_STRAY_SHARE = 0.002
LIGHT_LEVELS = 40  # how much brighter than its surroundings a small light is
_STRAY_PIXELS = 2
_STILL_STRAY_SHARE = 0.0005
_NOISE_LEVELS = 12
_BLOCK = 16
_DRIFT_LEVELS, _DRIFT_SHARE, _DRIFT_PAIRS = 0.6, 0.2, 8


def is_black(rgb: NDArray[np.uint8]) -> bool:
    """No area has any colour above black, and no small light stands out from the grain."""
    if rgb[:: 2 * _BLOCK, :: 2 * _BLOCK, 1].mean() > BLACK_LEVEL:
        return False
    fine = Image.fromarray(rgb).reduce(2)
    areas, points = (np.maximum.reduce(list(map(np.asarray, one.split()))) for one in (fine.reduce(_BLOCK // 2), fine))
    if np.mean(areas > BLACK_LEVEL) > BLACK_STRAY_SHARE:
        return False
    usual, high = np.quantile(points[::4, ::4], (0.5, 0.9))
    return bool(np.count_nonzero(points > usual + 4 * (high - usual) + LIGHT_LEVELS) <= _STRAY_PIXELS)


def still_pairs(frames: NDArray[np.uint8]) -> int:
    """How many grey frames are the one before again. A slow drift shows only over several frames."""
    count = 0
    for alike, run in groupby(range(len(frames) - 1), lambda at: _alike(frames[at], frames[at + 1])):
        if alike and (pairs := list(run)):
            stretches = np.array_split(pairs, math.ceil(len(pairs) / _DRIFT_PAIRS))
            count += sum(len(some) for some in stretches if _alike(frames[some[0]], frames[some[-1] + 1]))
    return count


def _alike(one: NDArray[np.uint8], other: NDArray[np.uint8]) -> bool:
    change = np.maximum(one, other) - np.minimum(one, other)
    grain = int(change[::4].sum(dtype=np.uint32)) / change[::4].size
    noise = min(max(8 + 4.5 * grain, _NOISE_LEVELS), 6 * _NOISE_LEVELS)  # encoding leaves light grain with long tails
    if np.count_nonzero(change > round(noise)) > change.size * _STILL_STRAY_SHARE:
        return False
    # Grain cancels out over a block, and a faint picture that has moved does not.
    blocks = np.asarray(Image.fromarray(one - other.astype(np.float32)).reduce(_BLOCK))
    small_thing = np.count_nonzero(change > noise + LIGHT_LEVELS) > _STRAY_PIXELS
    return not small_thing and bool(blocks.std() <= _DRIFT_LEVELS + _DRIFT_SHARE * grain)
