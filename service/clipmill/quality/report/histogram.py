"""Count a measurement's values so that the share on either side of each threshold is exact."""

import itertools
import math
from typing import NamedTuple

from clipmill.scratch import Scratch

_LINEAR = [step / 100 for step in range(101)]
# Ten steps a decade, since motion spans several and a still clip's is near 0.
_MANTISSAS = (1, 1.25, 1.6, 2, 2.5, 3.2, 4, 5, 6.3, 8)
_LOGARITHMIC = [0.0, *(float(f"{mantissa}e{power}") for power in range(-4, 0) for mantissa in _MANTISSAS), 1.0]
REGION = "floor(CASE name WHEN 'motion' THEN 5 * log10(greatest(value, 1e-5)) ELSE 20 * value END)"


class Histogram(NamedTuple):
    thresholds: list[float]
    total: int
    under: list[int]
    """How many clips a `skip` rule would drop at each threshold. A rule keeps a value that equals it."""
    over: list[int]

    def heights(self) -> list[float]:
        """Of the bar between each two thresholds, from 0 to 1. Square roots keep a thin tail in sight."""
        counts = [end - start for start, end in itertools.pairwise([*self.under[:-1], self.total])]
        return [count and max(0.03, math.sqrt(count / max(counts))) for count in counts]


def histogram(scratch: Scratch, rows: str, name: str) -> Histogram | None:
    steps = _LOGARITHMIC if name == "motion" else _LINEAR
    sides = ", ".join(f"count_if({name} {side} {step:e})" for side in "<>" for step in steps)
    total, *counts = scratch.one(f"SELECT count({name}), {sides} FROM {rows}")
    return Histogram(steps, total, counts[: len(steps)], counts[len(steps) :]) if total else None
