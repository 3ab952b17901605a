"""A task that the model answers with one category and its sub-tags."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from clipmill.clip import Answer, Flag
from clipmill.recipes.checks import Accepted, Rejected, check_json, language_flags, strings_in
from clipmill.recipes.constraint import Validator, validator_for
from clipmill.recipes.kinds.kind import Part, Run
from clipmill.recipes.kinds.structured import JsonKind
from clipmill.recipes.refusals import declines, plain
from clipmill.recipes.taxonomy import Category, category_schema, describe_taxonomy, taxonomy_schema

_CATEGORY = re.compile(r'"primary_category"\s*:\s*"((?:[^"\\]|\\.)*)"')
_COPY_BYTES = 12


@dataclass(frozen=True)
class Categories(JsonKind):
    categories: dict[str, Category]

    scored = True
    summarises = False

    @cached_property
    def answer_schema(self) -> dict[str, Any]:
        return taxonomy_schema(self.categories)

    @property
    def category_names(self) -> Collection[str]:
        return self.categories.keys()

    def describe_form(self) -> str:
        return describe_taxonomy(self.categories)

    @cached_property
    def _validators(self) -> dict[str, Validator]:
        """Against its own category's schema, the message can name the sub-tag that is wrong."""
        return {name: validator_for(category_schema(name, category)) for name, category in self.categories.items()}

    def check(self, answer: Answer) -> Accepted:
        value = self.parse(answer)
        name = value.get("primary_category") if isinstance(value, dict) else None
        if not isinstance(name, str) or name not in self.categories:
            raise Rejected(f"has no primary_category among {', '.join(self.categories)}")
        flags = check_json(value, self._validators[name]).flags
        flags += language_flags(value, self.answer_schema, self.language)
        if not all(string.strip() for string in strings_in(value)):
            raise Rejected("has a blank sub-tag")
        if self.checks.refusals and any(map(declines, strings_in(value))):
            raise Rejected("holds a refusal")
        if _copies_its_description(self.categories[name], value["sub_tags"]):
            flags += (Flag.COPIED_PROMPT,)
        return Accepted(value, flags, _confidence(answer, name, self.categories))

    async def join(self, run: Run, parts: Sequence[Part], *, complete: bool) -> Accepted | None:
        """The category that covers most time, or one that overrides; with the sub-tags of its surest window."""
        voters: defaultdict[str, list[Part]] = defaultdict(list)
        for part in parts:
            voters[part.answer.value["primary_category"]].append(part)
        seconds = {name: sum(part.end - part.start for part in its) for name, its in voters.items()}
        winner = max(voters, key=lambda name: (self.categories[name].overrides, seconds[name]))
        surest = max((part.answer for part in voters[winner]), key=lambda answer: answer.confidence or 0)
        if self.categories[winner].overrides:
            # The dead letter of a clip with one unsafe window must say so, whatever became of the others.
            return surest
        if not complete:
            return None
        total = sum(part.answer.confidence or 0 for part in voters[winner])
        return surest if surest.confidence is None else Accepted(surest.value, confidence=total / len(parts))


def _copies_its_description(category: Category, values: dict[str, Any]) -> bool:
    """Weak models fill a sub-tag with the words that ask for it."""
    return any(
        len(text.encode()) >= _COPY_BYTES and plain(sub_tag.means).startswith(plain(text))
        for name, sub_tag in category.sub_tags.items()
        if sub_tag.choices is None
        for text in strings_in(values[name])
    )


def _confidence(answer: Answer, name: str, names: Collection[str]) -> float | None:
    """The product of the probabilities of the tokens that spell the category's name."""
    matches = list(_CATEGORY.finditer("".join(token.text for token in answer.tokens)))
    if not matches:
        return None
    start, end = matches[-1].span(1)  # any before it are in the model's thoughts
    if any(other != name and other.startswith(name) for other in names):
        end += 1  # only the closing quote tells the two apart
    total, position = 0.0, 0
    for token in answer.tokens:
        # A token without text is the first bytes of the character at its position.
        if position < end and position + max(1, len(token.text)) > start:
            total += token.logprob
        position += len(token.text)
    return None if math.isnan(total) else min(1.0, math.exp(total))
