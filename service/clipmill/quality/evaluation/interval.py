"""The share of wrong answers in a set, from a reviewed random sample of it. `report/estimate.js` does the same.

A checker's scores of all rows correct the sample's share, with the weight of least variance (PPI++). The interval is
Clopper and Pearson's, for the size of a plain sample that would be as precise (Korn and Graubard). The usual normal
interval, as in ppi-python, is far too narrow for a sample that holds only a few errors.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

_FEWEST_OF_EACH = 5
# A checker that caught every error of the sample may still miss some, so its residuals count as larger by so much.
_UNSEEN = 2.5

Review = tuple[bool | None, float | None]
"""Whether an answer is wrong, or None if it has changed since its review; and the checker's score, if it has one."""


@dataclass(frozen=True)
class Interval:
    wrong_share: float
    low: float
    high: float
    rows: int
    reviewed: int
    wrong: int
    changed: int
    more_to_halve: int
    """The further reviews that would halve the interval, once the changed answers are reviewed."""


def interval(reviews: Sequence[Review], rows: int, mean_score: float | None) -> Interval | None:
    """At 95%. `mean_score` is that of all `rows`. None if no answer is judged."""
    judged = [(wrong, score) for wrong, score in reviews if wrong is not None]
    if not judged:
        return None
    count, changed = len(judged), len(reviews) - len(judged)
    share, worth = _corrected(judged, rows, mean_score)
    low, high = _bounds(share, worth, count, rows)

    def halves(more: int) -> bool:
        least, most = _bounds(share, worth, count + more, rows)
        return most - least <= (high - low) / 2

    more = bisect.bisect_left(range(rows - count), True, key=halves)
    if changed:
        # Wrong answers are the ones that get redone, so the rest are no random sample. The changed may be either.
        filled = ([(guess if wrong is None else wrong, score) for wrong, score in reviews] for guess in (False, True))
        best, worst = (_bounds(*_corrected(one, rows, mean_score), len(reviews), rows) for one in filled)
        low, high = min(best[0], share), max(worst[1], share)
    errors = sum(wrong for wrong, _ in judged)
    share, low, high = (min(max(one, errors / rows), (rows - count + errors) / rows) for one in (share, low, high))
    return Interval(share, low, high, rows, count, errors, changed, more)


def _corrected(judged: Sequence[tuple[bool, float | None]], rows: int, mean_score: float | None) -> tuple[float, float]:
    """The share, and how many plain reviews each review is worth. A checker that does not help is left out."""
    wrong = np.array([is_wrong for is_wrong, _ in judged], float)
    count, plain = len(wrong), float(wrong.mean())
    if mean_score is None or count >= rows or min(wrong.sum(), count - wrong.sum()) < _FEWEST_OF_EACH:
        return plain, 1
    scores = np.array([0 if score is None else score - mean_score for _, score in judged], float)
    offset = float(scores.mean())
    if (spread := float(np.sum((scores - offset) ** 2))) < 1e-9:
        return plain, 1
    weight = float((scores - offset) @ wrong) / spread
    share, total = plain - weight * offset, count * plain * (1 - plain)
    variance = (total - weight**2 * spread + _UNSEEN) / (count - 2) * (1 + count * offset**2 / spread)
    if variance >= min(plain * (1 - plain), share * (1 - share)):
        return plain, 1
    return share, share * (1 - share) / variance


def _bounds(share: float, worth: float, count: int, rows: int) -> tuple[float, float]:
    """In whole rows. A sample that is much of the set leaves less in doubt."""
    if count >= rows:
        return share, share
    size = worth * count / (1 - count / rows)
    low = betaincinv(share * size, (1 - share) * size + 1, 0.025) if share > 0 else 0
    high = betaincinv(share * size + 1, (1 - share) * size, 0.975) if share < 1 else 1
    return math.floor(low * rows) / rows, math.ceil(high * rows) / rows
