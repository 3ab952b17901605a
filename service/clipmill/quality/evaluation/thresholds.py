"""What a threshold on support or confidence would keep of the right answers, and catch of the wrong ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from clipmill.schema.result import Result

STEPS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class ThresholdEffect:
    threshold: float
    right_kept: int
    wrong_caught: int


@dataclass(frozen=True)
class Thresholds:
    task: str
    by: str
    """`support` or `confidence`."""
    right: int
    wrong: int
    steps: list[ThresholdEffect]


def signal_of(result: Result, task: str) -> tuple[str, float] | None:
    """The support of the answer's weakest claim, or the confidence in its category."""
    if claims := result.details.claims.get(task):
        return "support", min(claim.support for claim in claims)
    return ("confidence", result.details.confidence[task]) if task in result.details.confidence else None


def thresholds(task: str, by: str, judged: Sequence[tuple[float, bool]]) -> Thresholds:
    """From each answer's value and whether it is right. A value equal to the threshold is kept, as in an export."""
    right, wrong = ([value for value, is_right in judged if is_right == wanted] for wanted in (True, False))
    steps = [
        ThresholdEffect(step, sum(value >= step for value in right), sum(value < step for value in wrong))
        for step in STEPS
    ]
    return Thresholds(task, by, len(right), len(wrong), steps)
