"""Decide whether an answer can be trusted. Nothing here depends on spaces between words."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from clipmill.clip import Answer, Flag
from clipmill.recipes.constraint import Validator, json_path, nested_deeper
from clipmill.recipes.language import CERTAIN, DOUBTFUL, foreignness
from clipmill.recipes.options import Checks
from clipmill.recipes.preamble import without_preamble
from clipmill.recipes.refusals import declines, opens_with
from clipmill.schema.parse import unique_keys

_FENCE = re.compile(r"```[\w-]*[ \t]*\r?\n((?:(?!```).)*)```", re.DOTALL)
# About four English words or eight Chinese characters.
_SHINGLE_BYTES = 24
_REPETITIVE_SHARE = 0.25
_LOOPING_SHARE = 0.5
_LOOPING_RUN_BYTES = 240
_SENTENCE_BYTES = 20
_MOST_LEVELS = 50  # so that the answer can stand in a later job


class Rejected(Exception):
    """The answer must not become a result. The message says why."""


@dataclass(frozen=True)
class Accepted:
    value: Any
    flags: tuple[str, ...] = ()
    confidence: float | None = None
    scores: Mapping[str, float] = field(default_factory=dict)


def finished_text(answer: Answer, max_tokens: int) -> str:
    """Raises Rejected. The only clean-up is to drop a code fence and white space around the answer."""
    if answer.finish_reason == "length":
        raise Rejected(f"was cut off at {max_tokens} tokens (generation.max_tokens)")
    if answer.finish_reason != "stop":
        raise Rejected(f"was ended by the engine ({answer.finish_reason})")
    text = answer.text.strip()
    if fenced := _FENCE.fullmatch(text):
        text = fenced[1].strip()
    if not text:
        raise Rejected("is empty")
    return text


def check_prose(text: str, checks: Checks, language: str | None) -> Accepted:
    text = without_preamble(text)
    if not any(character.isalnum() for character in text):
        raise Rejected("has no words")
    if opens_with(text, checks.refusals) or (checks.refusals and declines(text)):
        raise Rejected("is a refusal")
    flags = _repetition_flags(text) + length_flags(text, checks)
    if (foreign := foreignness(text, language)) > CERTAIN:
        raise Rejected(f"is not in {language}")
    return Accepted(text, (*flags, Flag.WRONG_LANGUAGE) if foreign > DOUBTFUL else flags)


def length_flags(text: str, checks: Checks) -> tuple[str, ...]:
    return (Flag.SHORT_ANSWER,) if len(text.encode()) < checks.short_bytes else ()


def _encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise Rejected("holds half of a surrogate pair") from None


def _repetition_flags(text: str) -> tuple[str, ...]:
    """Judges by how much of the text has stood in it before, in all and in one unbroken run."""
    data = _encoded(text)
    seen: set[bytes] = set()
    repeats = run = longest_run = 0
    for start in range(len(data) - _SHINGLE_BYTES + 1):
        shingle = data[start : start + _SHINGLE_BYTES]
        run = run + 1 if shingle in seen else 0
        repeats += run > 0
        longest_run = max(longest_run, run)
        seen.add(shingle)
    share = repeats / max(1, repeats + len(seen))
    if share > _LOOPING_SHARE or longest_run > _LOOPING_RUN_BYTES:
        raise Rejected("loops")
    return (Flag.REPETITIVE_ANSWER,) if share > _REPETITIVE_SHARE else ()


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a JSON number")
    return number


def parse_json(text: str) -> Any:
    try:
        value = json.loads(text, parse_float=_finite, parse_constant=_finite, object_pairs_hook=unique_keys)
    except (ValueError, RecursionError) as error:
        raise Rejected(f"is not JSON: {error}") from None
    if nested_deeper(value, _MOST_LEVELS):
        raise Rejected(f"is nested more than {_MOST_LEVELS} levels deep")
    _encoded("".join(strings_in(value)))
    return value


def check_json(value: Any, validator: Validator) -> Accepted:
    if error := next(validator.iter_errors(value), None):
        # The message starts with the value, which may be long, and ends with what is wrong.
        raise Rejected(f"is off the schema at {json_path(error)}: {error.message[-300:]}")
    return Accepted(value, tuple({flag for passage in _passages(value) for flag in _repetition_flags(passage)}))


def language_flags(value: Any, schema: Any, language: str | None) -> tuple[str, ...]:
    """For the text in JSON that its schema does not list. It is only flagged, since it may be words from the screen."""
    listed = set(strings_in(schema)) if language else set()
    own = " ".join(text for text in strings_in(value) if text not in listed)
    return (Flag.WRONG_LANGUAGE,) if foreignness(own, language) > DOUBTFUL else ()


def _parts(value: Any) -> Iterator[Any]:
    """The value and all that it holds, keys included."""
    yield value
    if isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _parts(item)


def strings_in(value: Any) -> list[str]:
    return [part for part in _parts(value) if isinstance(part, str)]


def _passages(value: Any) -> Iterator[str]:
    """Each string, and the sentences of each list joined up. Short items may well repeat, as labels over time do."""
    yield from strings_in(value)
    for items in (part for part in _parts(value) if isinstance(part, list)):
        yield " ".join(item for item in items if isinstance(item, str) and len(item.encode()) >= _SENTENCE_BYTES)
