"""What a scan says of each frame."""

from collections.abc import Iterator
from enum import IntEnum
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Mark(IntEnum):
    SHOT = 0
    CUT = 1  # the first frame after a hard cut
    TRANSITION = 2
    BLACK = 3


def runs(values: NDArray[Any]) -> Iterator[tuple[int, int]]:
    """The start and stop of each run of equal values that are not zero."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return ((start, stop) for start, stop in pairwise(edges) if values[start])
