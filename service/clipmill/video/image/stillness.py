"""Notice a clip in which there is nothing to see. Pure."""

import numpy as np
from numpy.typing import NDArray

from clipmill.clip import Flag

BLACK_LEVEL = 24
NOISE_LEVELS = 12
_STRAY_SHARE = 0.0002


class Stillness:
    """Is shown a clip's frames. The first bright one and the first that moves end its work."""

    def __init__(self) -> None:
        self._first: NDArray[np.uint8] | None = None
        self._count = 0
        self._black = self._frozen = True

    def see(self, rgb: NDArray[np.uint8]) -> None:
        rows = rgb[::2]
        strays = rows.size * _STRAY_SHARE
        self._count += 1
        self._black = self._black and bool(np.count_nonzero(rows > BLACK_LEVEL) <= strays)
        if self._first is None:
            self._first = rows
        elif self._frozen:
            change = np.maximum(rows, self._first) - np.minimum(rows, self._first)
            self._frozen = bool(np.count_nonzero(change > NOISE_LEVELS) <= strays)

    @property
    def flags(self) -> tuple[str, ...]:
        if self._black:
            return (Flag.BLACK_FRAMES,)
        return (Flag.FROZEN_FRAMES,) if self._frozen and self._count > 1 else ()
