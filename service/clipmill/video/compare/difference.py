"""Tell a copy from another take of its scene, by what differs between pictures that are aligned. Pure.

Encoding and scaling change the whole picture a little. A stamp changes one part much, and for most of the time, while
the rest moves in step. In another take, something moves in its own way.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from clipmill.video.compare.alignment import Floats

# Levels are those of eight bits, in pictures of about 64 cells each way.
_TINT_LEVELS = 16  # by which a whole copy may be lighter or darker, in each colour
_EDGE_SHARE = 0.5  # of an edge's slope, by which scaling may move it
_NOISE_QUANTILE = 0.7
_GRAIN_LEVELS, _NOISE_A_CONTRAST = 3, 0.25
_STILL_NOISE, _MOST_NOISE = 8, 16  # a copy may be noisier than the first only if much of it moves in step
_MUCH_MOVING, _LEAST_MOVING = 0.25, 0.005
_CHANGE_LEVELS, _NOISE_FACTOR = 12, 7
_IN_STEP, _OUT_OF_STEP = 0.15, 0.6  # shares of two clips' motion that they do not have in common
_FAINT_SHARE, _LASTING_SHARE, _MARGIN_CELLS, _MOST_STAMPED = 1 / 3, 1 / 4, 3, 0.4
_RIM_SHARE, _CLEARLY = 0.15, 2


def stamp(one: Floats, other: Floats) -> int | None:
    """None unless they are the same footage. Else 1 if `one` has a stamp that `other` lacks, -1 for the reverse, or 0.

    The axes are moments, colours, rows and columns.
    """
    difference = one - other
    difference -= np.median(difference[..., ::2, ::2], axis=(0, 2, 3), keepdims=True).clip(-_TINT_LEVELS, _TINT_LEVELS)
    size, first, second = np.abs(difference).max(axis=1), one.mean(axis=1), other.mean(axis=1)
    noise = float(np.quantile(size, _NOISE_QUANTILE))
    # How much each place changes over time, and how much of that the two do not share.
    motion = _around(first.var(axis=0) + second.var(axis=0), 1).mean(axis=-1)
    unshared = _around((first - second).var(axis=0), 1).mean(axis=-1)
    moving = motion > 2 * _GRAIN_LEVELS**2
    in_step = moving & (unshared < _IN_STEP * motion)
    most_noise = _MOST_NOISE if in_step.mean() > _MUCH_MOVING else _STILL_NOISE
    if noise > min(most_noise, _GRAIN_LEVELS + _NOISE_A_CONTRAST * float(first.std())):
        return None
    edges = _around(np.minimum(_slopes(first), _slopes(second)), 1).max(axis=-1)
    change = (size - _EDGE_SHARE * edges) / (_CHANGE_LEVELS + _NOISE_FACTOR * noise)
    differs = (change.max(axis=0) > 1) | (unshared > np.maximum((_GRAIN_LEVELS + noise) ** 2, _OUT_OF_STEP * motion))
    if not differs.any():
        return 0
    covered = _around((change > _FAINT_SHARE).mean(axis=0) >= _LASTING_SHARE, _MARGIN_CELLS).any(axis=-1)
    if covered.mean() > _MOST_STAMPED or differs[~covered].any():
        return None
    # Where nothing else moves, a stamp cannot be told from a thing that stands there in one take only.
    if (in_step & ~covered).mean() < max(_LEAST_MOVING, (moving & ~covered).mean() / 2):
        return None
    return _stamped(one.mean(axis=0), other.mean(axis=0), size.mean(axis=0))


def _stamped(one: Floats, other: Floats, size: Floats) -> int:
    """The rim of what differs is an edge in the picture that has the stamp."""
    near = _around(size, 2)
    rim = _slopes(one - other).sum(axis=0) * (near.min(axis=-1) < _RIM_SHARE * near.max(axis=-1))
    sharper = rim * (_slopes(one) - _slopes(other)).sum(axis=0)
    first, second = float(sharper.clip(0).sum()), float((-sharper).clip(0).sum())
    return (first > _CLEARLY * second) - (second > _CLEARLY * first)


def _slopes(grey: Floats) -> Floats:
    return np.asarray(np.hypot(*np.gradient(grey, axis=(-2, -1))))


def _around(cells: NDArray[Any], reach: int) -> NDArray[Any]:
    """With a last axis for the cells within this reach of each."""
    padded = np.pad(cells, [(0, 0)] * (cells.ndim - 2) + [(reach, reach)] * 2, mode="edge")
    rows = sliding_window_view(padded, 2 * reach + 1, axis=-2)
    return sliding_window_view(rows, 2 * reach + 1, axis=-2).reshape(*cells.shape, -1)
