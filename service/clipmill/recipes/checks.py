"""Decide whether an answer can be trusted. Nothing here depends on spaces between words."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jsonschema.exceptions import best_match

from clipmill.clip import Answer, Flag
from clipmill.recipes.refusals import declines, opens_with, plain
from clipmill.recipes.task import Task
from clipmill.recipes.taxonomy import Category, category_schema
from clipmill.schema.parse import unique_keys

_FENCE = re.compile(r"```[\w-]*[ \t]*\r?\n((?:(?!```).)*)```", re.DOTALL)
_CATEGORY = re.compile(r'"primary_category"\s*:\s*"((?:[^"\\]|\\.)*)"')
# About four English words or eight Chinese characters.
_SHINGLE_BYTES = 24
_REPETITIVE_SHARE = 0.25
_LOOPING_SHARE = 0.5
_LOOPING_RUN_BYTES = 240
_COPY_BYTES = 12
_SENTENCE_BYTES = 20


class Rejected(Exception):
    """The answer must not become a result. The message says why."""


@dataclass(frozen=True)
class Accepted:
    value: Any
    flags: tuple[str, ...] = ()
    confidence: float | None = None


def check_answer(task: Task, answer: Answer) -> Accepted:
    """Raises Rejected. The only clean-up is to drop a code fence and white space around the answer."""
    if answer.finish_reason == "length":
        raise Rejected(f"was cut off at {task.generation.max_tokens} tokens (generation.max_tokens)")
    if answer.finish_reason != "stop":
        raise Rejected(f"was ended by the engine ({answer.finish_reason})")
    text = answer.text.strip()
    if fenced := _FENCE.fullmatch(text):
        text = fenced[1].strip()
    if not text:
        raise Rejected("is empty")
    if task.answer_schema is None:
        return _check_prose(task, text)
    value = _parse(text)
    _validate(task, value)
    flags = {flag for passage in _passages(value) for flag in _repetition_flags(passage)}
    if not task.categories:
        return Accepted(value, tuple(flags))
    if any(_declines(task, string) for string in _strings(value)):
        raise Rejected("holds a refusal")
    if _copies_its_description(task.categories[value["primary_category"]], value["sub_tags"]):
        flags.add(Flag.COPIED_PROMPT)
    return Accepted(value, tuple(flags), _confidence(task, answer, value))


def _check_prose(task: Task, text: str) -> Accepted:
    if not any(character.isalnum() for character in text):
        raise Rejected("has no words")
    if opens_with(text, task.checks.refusals) or _declines(task, text):
        raise Rejected("is a refusal")
    return Accepted(text, _repetition_flags(text) + length_flags(task, text))


def length_flags(task: Task, text: str) -> tuple[str, ...]:
    return (Flag.SHORT_ANSWER,) if len(text.encode()) < task.checks.short_bytes else ()


def _declines(task: Task, text: str) -> bool:
    return bool(task.checks.refusals) and declines(text)


def _repetition_flags(text: str) -> tuple[str, ...]:
    """Judges by how much of the text has stood in it before, in all and in one unbroken run."""
    try:
        data = text.encode()
    except UnicodeEncodeError:
        raise Rejected("holds half of a surrogate pair") from None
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


def _parse(text: str) -> Any:
    try:
        return json.loads(text, parse_float=_finite, parse_constant=_finite, object_pairs_hook=unique_keys)
    except (ValueError, RecursionError) as error:
        raise Rejected(f"is not JSON: {error}") from None


def _validate(task: Task, value: Any) -> None:
    validator = task.validator
    if task.categories:
        # Against its own category's schema, the message can name the sub-tag that is wrong.
        name = value.get("primary_category") if isinstance(value, dict) else None
        if not isinstance(name, str) or name not in task.categories:
            raise Rejected(f"has no primary_category among {', '.join(task.categories)}")
        validator = validator.evolve(schema=category_schema(name, task.categories[name]))
    if error := best_match(validator.iter_errors(value)):
        raise Rejected(f"is off the schema at {error.json_path}: {error.message[:300]}")
    if task.categories and not all(string.strip() for string in _strings(value)):
        raise Rejected("has a blank sub-tag")


def _copies_its_description(category: Category, values: dict[str, Any]) -> bool:
    """Weak models fill a sub-tag with the words that ask for it."""
    return any(
        len(text.encode()) >= _COPY_BYTES and plain(sub_tag.means).startswith(plain(text))
        for name, sub_tag in category.sub_tags.items()
        if sub_tag.choices is None
        for text in _strings(values[name])
    )


def _parts(value: Any) -> Iterator[Any]:
    """The value and all that it holds, keys included."""
    yield value
    if isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _parts(item)


def _strings(value: Any) -> list[str]:
    return [part for part in _parts(value) if isinstance(part, str)]


def _passages(value: Any) -> Iterator[str]:
    """Each string, and the sentences of each list joined up. Short items may well repeat, as labels over time do."""
    yield from _strings(value)
    for items in (part for part in _parts(value) if isinstance(part, list)):
        yield " ".join(item for item in items if isinstance(item, str) and len(item.encode()) >= _SENTENCE_BYTES)


def _confidence(task: Task, answer: Answer, value: dict[str, Any]) -> float | None:
    """The product of the probabilities of the tokens that spell the category's name."""
    matches = list(_CATEGORY.finditer("".join(token.text for token in answer.tokens)))
    if not matches:
        return None
    start, end = matches[-1].span(1)  # any before it are in the model's thoughts
    name = value["primary_category"]
    if any(other != name and other.startswith(name) for other in task.categories or ()):
        end += 1  # only the closing quote tells the two apart
    total, position = 0.0, 0
    for token in answer.tokens:
        # A token without text is the first bytes of the character at its position.
        if position < end and position + max(1, len(token.text)) > start:
            total += token.logprob
        position += len(token.text)
    return None if math.isnan(total) else min(1.0, math.exp(total))
