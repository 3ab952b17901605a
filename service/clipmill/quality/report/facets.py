"""The ways in which outcomes are counted, sampled and filtered. Each is a group, with values."""

from enum import IntEnum
from typing import Any, NamedTuple

from clipmill.messages import Outcome, Result
from clipmill.quality.evaluation.answers import category_of
from clipmill.quality.evaluation.scoring import labeller_of

NO_FLAG = "no flag"
BANDS = {"under 0.5": 0.5, "0.5 to 0.7": 0.7, "0.7 to 0.9": 0.9, "0.9 to 0.99": 0.99, "0.99 and over": float("inf")}
NO_CONFIDENCE = "not given"


class Kind(IntEnum):
    """In the order of the page."""

    CATEGORY = 0
    CONFIDENCE = 1
    FLAG = 2
    FAILURE = 3
    LABELLER = 4


class Facet(NamedTuple):
    kind: Kind
    value: str
    task: str = ""
    """For a category. Each task is a group of its own."""


def answers_of(outcome: Outcome) -> dict[str, Any]:
    return outcome.answers if isinstance(outcome, Result) else outcome.partial_answers or {}


def confidence_of(outcome: Outcome) -> float | None:
    """The lowest, where there are several category trees."""
    return min(outcome.details.confidence.values(), default=None) if isinstance(outcome, Result) else None


def facets_of(outcome: Outcome) -> list[Facet]:
    if not isinstance(outcome, Result):
        return [Facet(Kind.FAILURE, outcome.error.code)]
    categories = {task: category_of(answer) for task, answer in outcome.answers.items()}
    confidence = confidence_of(outcome)
    bands = (band for band, below in BANDS.items() if confidence is not None and confidence < below)
    return [
        *(Facet(Kind.CATEGORY, category, task) for task, category in categories.items() if category is not None),
        Facet(Kind.CONFIDENCE, next(bands, NO_CONFIDENCE)),
        *(Facet(Kind.FLAG, flag) for flag in dict.fromkeys(outcome.details.flags or [NO_FLAG])),
        Facet(Kind.LABELLER, labeller_of(outcome)),
    ]
