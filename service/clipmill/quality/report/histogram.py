"""Count a measurement's values so that the share on either side of each threshold is exact."""

import bisect
import itertools
import math

from clipmill.recipes.skip import NUMBERS
from clipmill.schema.failure import Outcome
from clipmill.schema.result import Result

_LINEAR = [step / 100 for step in range(101)]
# Ten steps a decade, since motion spans several and a still clip's is near 0.
_MANTISSAS = (1, 1.25, 1.6, 2, 2.5, 3.2, 4, 5, 6.3, 8)
_LOGARITHMIC = [0.0, *(float(f"{mantissa}e{power}") for power in range(-4, 0) for mantissa in _MANTISSAS), 1.0]
_REGIONS = 20


def measurements_of(outcome: Outcome) -> dict[str, float]:
    measured = outcome.details.measurements if isinstance(outcome, Result) else None
    return {name: value for name in NUMBERS if measured and 0 <= (value := getattr(measured, name)) <= 1}


class Histogram:
    def __init__(self, name: str) -> None:
        self.logarithmic = name == "motion"
        self.thresholds = _LOGARITHMIC if self.logarithmic else _LINEAR
        self.total = 0
        self._from = [0] * len(self.thresholds)  # values from each threshold up to the next
        self._equal = [0] * len(self.thresholds)

    def add(self, value: float) -> int:
        """Returns the region of the axis that the value is in, for keeping examples of each."""
        place = bisect.bisect_right(self.thresholds, value) - 1
        self.total += 1
        self._from[place] += 1
        self._equal[place] += value == self.thresholds[place]
        return place * _REGIONS // (len(self.thresholds) - 1)

    def dropped(self) -> dict[str, list[int]]:
        """How many clips a `skip` rule would drop at each threshold. A rule keeps a value that equals it."""
        under = [0, *itertools.accumulate(self._from[:-1])]
        return {"under": under, "over": [self.total - n - equal for n, equal in zip(under, self._equal, strict=True)]}

    def heights(self) -> list[float]:
        """Of the bar between each two thresholds, from 0 to 1. Square roots keep a thin tail in sight."""
        counts = [*self._from[:-2], sum(self._from[-2:])]
        tallest = max(counts)
        return [count and max(0.03, math.sqrt(count / tallest)) for count in counts]
