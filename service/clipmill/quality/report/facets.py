"""The ways in which outcomes are counted, sampled and filtered. Each is a group, with values."""

from enum import IntEnum
from typing import Any, NamedTuple

from clipmill.quality.evaluation.answers import category_of
from clipmill.quality.evaluation.scoring import labeller_of
from clipmill.schema.failure import Outcome
from clipmill.schema.result import Result

NO_FLAG = "no flag"
BANDS = {"under 0.5": 0.5, "0.5 to 0.7": 0.7, "0.7 to 0.9": 0.9, "0.9 to 0.99": 0.99, "0.99 and over": float("inf")}
NO_CONFIDENCE = "not given"
SUPPORT_BANDS = {
    "under 0.1": 0.1,
    "0.1 to 0.3": 0.3,
    "0.3 to 0.5": 0.5,
    "0.5 to 0.7": 0.7,
    "0.7 and over": float("inf"),
}


class Kind(IntEnum):
    """In the order of the page."""

    CATEGORY = 0
    CONFIDENCE = 1
    SUPPORT = 2
    FLAG = 3
    SKIPPED = 4
    FAILURE = 5
    LABELLER = 6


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


def support_of(outcome: Outcome) -> float | None:
    """Of the weakest claim."""
    by_task = outcome.details.claims if isinstance(outcome, Result) else {}
    return min((claim.support for claims in by_task.values() for claim in claims), default=None)


def facets_of(outcome: Outcome) -> list[Facet]:
    if not isinstance(outcome, Result):
        return [Facet(Kind.FAILURE, outcome.error.code)]
    if outcome.details.skipped:
        return [Facet(Kind.SKIPPED, outcome.details.skipped), Facet(Kind.LABELLER, labeller_of(outcome))]
    categories = {task: category_of(answer) for task, answer in outcome.answers.items()}
    support = _band(support_of(outcome), SUPPORT_BANDS)
    return [
        *(Facet(Kind.CATEGORY, category, task) for task, category in categories.items() if category is not None),
        Facet(Kind.CONFIDENCE, _band(confidence_of(outcome), BANDS) or NO_CONFIDENCE),
        *([Facet(Kind.SUPPORT, support)] if support else []),
        *(Facet(Kind.FLAG, flag) for flag in dict.fromkeys(outcome.details.flags or [NO_FLAG])),
        Facet(Kind.LABELLER, labeller_of(outcome)),
    ]


def _band(value: float | None, bands: dict[str, float]) -> str | None:
    return next((band for band, below in bands.items() if value is not None and value < below), None)
