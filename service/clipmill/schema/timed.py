"""Timed texts: the one shape of every answer that says what happens when, such as steps or speech."""

import math
from collections.abc import Iterable
from typing import Any, TypedDict, TypeGuard


class TimedText(TypedDict):
    """Its seconds count from the start of the clip."""

    start_seconds: float
    end_seconds: float
    text: str


_FIELDS = {"start_seconds": {"type": "number"}, "end_seconds": {"type": "number"}, "text": {"type": "string"}}
TIMED_TEXTS: dict[str, Any] = {
    "type": "array",
    "items": {"type": "object", "properties": _FIELDS, "required": [*_FIELDS], "additionalProperties": False},
}
"""The JSON Schema of such an answer."""


def timed_text(start: float, end: float, text: str) -> TimedText:
    """To the millisecond, as all times in a result are."""
    return TimedText(start_seconds=round(float(start), 3), end_seconds=round(float(end), 3), text=text)


def as_lines(texts: Iterable[TimedText]) -> str:
    """The same however a file wrote their numbers and ordered their keys, so that it can be hashed."""
    return "".join(
        f"{math.floor(each['start_seconds'] * 1000)} {math.floor(each['end_seconds'] * 1000)} {each['text']}\n"
        for each in texts
    )


def is_timed(answer: object) -> TypeGuard[list[TimedText]]:
    """A reader needs no recipe, since it knows such an answer by its shape. An empty list is one too."""
    return isinstance(answer, list) and all(
        isinstance(each, dict)
        and each.keys() == _FIELDS.keys()
        and isinstance(each["text"], str)
        and {type(each["start_seconds"]), type(each["end_seconds"])} <= {int, float}
        for each in answer
    )


def during(texts: list[TimedText], start: float, end: float) -> list[TimedText]:
    """Those that overlap these seconds, cut to them and timed from their start."""
    return [
        timed_text(max(each["start_seconds"], start) - start, min(each["end_seconds"], end) - start, each["text"])
        for each in texts
        if each["start_seconds"] < end and each["end_seconds"] > start
    ]
