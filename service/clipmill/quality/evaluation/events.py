"""Pair an answer's events with a reference's by their overlap in time, and count how they fared."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from clipmill.quality.evaluation.answers import levelled

LEAST_OVERLAP = 0.5
"""Of the time that either event covers, the share that both must."""
_TIE = 1e-6


class Event(NamedTuple):
    start_seconds: float
    end_seconds: float
    text: str = ""

    def __str__(self) -> str:
        return f"{self.start_seconds:g} to {self.end_seconds:g} s {self.text}".rstrip()


@dataclass
class EventScore:
    """Over all the clips of one task."""

    expected: int = 0
    answered: int = 0
    matched: int = 0
    misnamed: int = 0
    """Matched events whose text is that of some other reference."""
    precision: float = 1
    recall: float = 1
    f1: float = 1
    boundary_error_seconds: float | None = None
    """How far a matched event's start or end is from its reference's, on average."""

    def add(self, expected: Sequence[Event], answered: Sequence[Event], names: Collection[str]) -> list[str]:
        """Returns the clip's mistakes. `names` has the levelled text of every reference event."""
        pairs = _pairs(expected, answered)
        matched = [(expected[one], answered[other]) for one, other in pairs.items()]
        # A text in other words may well be right.
        misnamed = [(a, b) for a, b in matched if a.text and levelled(b.text) in names and not _same(a, b)]
        errors = sum(abs(a.start_seconds - b.start_seconds) + abs(a.end_seconds - b.end_seconds) for a, b in matched)
        if matched:
            earlier = (self.boundary_error_seconds or 0) * self.matched
            self.boundary_error_seconds = (earlier + errors / 2) / (self.matched + len(matched))
        self.expected += len(expected)
        self.answered += len(answered)
        self.matched += len(matched)
        self.misnamed += len(misnamed)
        if total := self.expected + self.answered:
            self.precision, self.recall = (self.matched / max(1, count) for count in (self.answered, self.expected))
            self.f1 = 2 * self.matched / total
        used = set(pairs.values())
        return [
            *(f"misses {event}" for place, event in enumerate(expected) if place not in pairs),
            *(f"adds {event}" for place, event in enumerate(answered) if place not in used),
            *(f"has {other} for {one}" for one, other in misnamed),
        ]


def _same(one: Event, other: Event) -> bool:
    return levelled(one.text) == levelled(other.text)


def _pairs(expected: Sequence[Event], answered: Sequence[Event]) -> dict[int, int]:
    """By their places: as many pairs as can be, and of those the closest. The same text breaks a tie."""
    if not (expected and answered):
        return {}
    ones, others = (np.array([event[:2] for event in events], float) for events in (expected, answered))
    early, late = np.minimum(ones[:, None], others), np.maximum(ones[:, None], others)
    overlap = (early[..., 1] - late[..., 0]) / (late[..., 1] - early[..., 0])
    texts = (np.array([levelled(event.text) for event in events], object) for events in (expected, answered))
    worth = (overlap > LEAST_OVERLAP - _TIE) * (len(expected) + overlap + _TIE * np.equal.outer(*texts))
    best = zip(*linear_sum_assignment(worth, maximize=True), strict=True)
    return {int(one): int(other) for one, other in best if worth[one, other]}
