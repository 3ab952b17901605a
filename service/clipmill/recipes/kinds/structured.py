"""A task that the model answers in JSON, under a schema."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from clipmill.clip import Answer
from clipmill.recipes.checks import Accepted, check_json, finished_text, language_flags, parse_json
from clipmill.recipes.constraint import Validator, decoding_constraint, validator_for
from clipmill.recipes.kinds.kind import Kind


class JsonKind(Kind, ABC):
    """The base of every kind that answers in JSON."""

    @property
    @abstractmethod
    def answer_schema(self) -> dict[str, Any]: ...

    @cached_property
    def constraint(self) -> dict[str, Any]:
        return decoding_constraint(self.answer_schema)

    @cached_property
    def validator(self) -> Validator:
        return validator_for(self.answer_schema)

    def instructions(self) -> list[str]:
        language = f"Write free text in {self.language}. Keep keys and listed values exactly as they are given."
        return [self.describe_form(), *([language] if self.language else [])]

    def describe_form(self) -> str:
        schema = json.dumps(self.answer_schema, ensure_ascii=False)
        return f"Reply with JSON and nothing else. It must be valid under this JSON Schema:\n{schema}"

    def parse(self, answer: Answer) -> Any:
        return parse_json(finished_text(answer, self.generation.max_tokens))

    def check(self, answer: Answer) -> Accepted:
        flags = check_json(value := self.parse(answer), self.validator).flags
        return Accepted(value, flags + language_flags(value, self.answer_schema, self.language))


@dataclass(frozen=True)
class Structured(JsonKind):
    json_schema: dict[str, Any]

    @property
    def answer_schema(self) -> dict[str, Any]:
        return self.json_schema
