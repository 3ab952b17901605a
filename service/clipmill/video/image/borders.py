"""Tell black bars from the dark parts of a scene. Pure."""

from collections.abc import Iterable
from functools import reduce

import numpy as np
from numpy.typing import NDArray

BLACK_LEVEL = 24
_LEVELS = (BLACK_LEVEL, 4)  # the second tells a night from the bars around it
_STRAY_SHARE = 0.02
_BLURRED_LINES = 3
_UNEVEN_SHARE = 0.05
_LEAST_AREA = 0.2  # a wide film in an upright frame fills a quarter of it


def inside_borders(frames: Iterable[NDArray[np.uint8]]) -> tuple[slice, slice]:
    """The rows and columns of grey frames that lie inside bars which are black in every one of them."""

    def lit(frame: NDArray[np.uint8]) -> list[NDArray[np.uint16]]:
        """For each level, how many pixels exceed it in each row, and in each column."""
        over = frame > np.array(_LEVELS, np.uint8)[:, None, None]
        return [over.sum(axis=axis, dtype=np.uint16) for axis in (2, 1)]

    rows, columns = reduce(lambda most, counts: list(map(np.maximum, most, counts)), map(lit, frames))
    height, width = rows.shape[1], columns.shape[1]
    for by_row, by_column in zip(rows, columns, strict=True):
        down, across = np.flatnonzero(by_row > _STRAY_SHARE * width), np.flatnonzero(by_column > _STRAY_SHARE * height)
        if len(down) and len(across):
            top, bottom = _between_bars(by_row, down, max(np.ptp(across) / 2, width / 3), rows[-1])
            left, right = _between_bars(by_column, across, max(np.ptp(down) / 2, height / 3), columns[-1])
            if _LEAST_AREA <= (bottom - top) * (right - left) / (height * width) < 1:
                return slice(top, bottom), slice(left, right)
    return slice(0, height), slice(0, width)


def _between_bars(
    counts: NDArray[np.uint16], lit: NDArray[np.intp], edge: float, not_pure: NDArray[np.uint16]
) -> tuple[int, int]:
    """A bar ends in a straight edge. So may a night sky, but that has none opposite it, and is not pure black."""
    widths = int(lit[0]), len(counts) - 1 - int(lit[-1])
    paired = min(widths) > 0 and abs(widths[0] - widths[1]) <= _UNEVEN_SHARE * len(counts)
    bars = []
    for width, step in zip(widths, (1, -1), strict=True):
        straight = counts[::step][width : width + _BLURRED_LINES].max() > edge
        bars.append(width if straight and (paired or not not_pure[::step][: width // 2 + 1].any()) else 0)
    # A dark scene or a subtitle may hide the edge of the opposite bar.
    first, last = (min(width, max(bars)) for width in widths)
    return first, len(counts) - last


def without_borders(frames: NDArray[np.uint8]) -> NDArray[np.uint8]:
    sides = frames[:, 0], frames[:, -1], frames[..., 0], frames[..., -1]
    if all(np.count_nonzero(side > BLACK_LEVEL) > _STRAY_SHARE * side.size for side in sides):
        return frames
    return frames[:, *inside_borders(frames)]
