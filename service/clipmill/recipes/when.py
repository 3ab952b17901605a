"""A task's `when`: tests on earlier answers, on their confidence, support or scores, and on the clip's measurements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, FiniteFloat, model_validator

from clipmill.nearest import misspelt, unknown
from clipmill.recipes.constraint import schemas_at
from clipmill.recipes.skip import NUMBERS
from clipmill.settings.section import Section

_Values = Annotated[list[str | bool | int | FiniteFloat | None], Field(min_length=1)]
_DETAILS = {"confidence": "TASK", "support": "TASK", "scores": "TASK.PAIR", "measurements": "NAME"}
_TYPES = {str: {"string"}, bool: {"boolean"}, int: {"integer", "number"}, float: {"integer", "number"}}


class Condition(Section):
    among: _Values | None = Field(None, alias="in")
    """The value is one of these. `PATH: [a, b]` and `PATH: a` are short for it."""
    outside: _Values | None = Field(None, alias="not")
    """The value is none of these, and not null."""
    over: FiniteFloat | None = None
    """The value is a number greater than this."""
    under: FiniteFloat | None = None
    """The value is a number less than this."""

    @model_validator(mode="before")
    @classmethod
    def _from_short_forms(cls, test: Any) -> Any:
        keys = test if isinstance(test, dict) else {"in": test}
        return {key: [it] if key in ("in", "not") and not isinstance(it, list) else it for key, it in keys.items()}

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if not (self.among or self.outside or self.bounds):
            raise ValueError("give `in`, `not`, `over` or `under`")
        if self.over is not None and self.under is not None and self.over >= self.under:
            raise ValueError(f"no number is both over {self.over:g} and under {self.under:g}")
        return self

    @property
    def bounds(self) -> list[float]:
        return [bound for bound in (self.over, self.under) if bound is not None]

    def holds(self, values: Sequence[Any]) -> bool:
        """Of several values, as in a list, one must pass, and none may be among those of `not`."""
        if self.outside and any(_among(value, [None, *self.outside]) for value in values):
            return False
        return any(map(self._passes, values)) or not (self.among or self.bounds)

    def _passes(self, value: Any) -> bool:
        if self.bounds and (isinstance(value, bool) or not isinstance(value, int | float)):
            return False
        within = (self.over is None or value > self.over) and (self.under is None or value < self.under)
        return within and (self.among is None or _among(value, self.among))


def _among(value: Any, values: Sequence[Any]) -> bool:
    return any(value == each and isinstance(value, bool) == isinstance(each, bool) for each in values)


@dataclass(frozen=True)
class ValuePath:
    """Where a condition looks."""

    source: str  # `answer`, or a key of `details`
    name: str  # of the task, or of the measurement
    keys: tuple[str, ...] = ()

    @classmethod
    def parse(cls, path: str) -> Self:
        """Raises ValueError."""
        first, *keys = path.split(".")
        if first == "metadata":
            raise ValueError("`when` does not test metadata; leave those jobs out, or give them other `tasks`")
        if first != "details":
            return cls("answer", first, tuple(keys))
        if not keys or keys[0] not in _DETAILS or len(keys) != 1 + len(_DETAILS[keys[0]].split(".")):
            raise ValueError(f"give one of {', '.join(f'details.{key}.{rest}' for key, rest in _DETAILS.items())}")
        if keys[0] == "measurements" and keys[1] not in NUMBERS:
            raise ValueError(unknown("measurement", keys[1], NUMBERS))
        return cls(keys[0], keys[1], tuple(keys[2:]))

    @property
    def task(self) -> str | None:
        return None if self.source == "measurements" else self.name

    def values_in(self, answer: Any) -> list[Any]:
        """A list gives each of its items, and a key that is missing gives null."""
        values = [*_items(answer)]
        for key in self.keys:
            values = [item for value in values for item in _items(value.get(key) if isinstance(value, dict) else None)]
        return values

    def check_answer(self, answer: Any) -> None:
        """Raises ValueError if an answer of unknown schema plainly has no such path. Its keys may be optional."""
        for depth, key in enumerate(self.keys):
            for value in ValuePath(self.source, self.name, self.keys[:depth]).values_in(answer):
                if value is not None and not isinstance(value, dict):
                    raise ValueError(f"{value!r:.40} has no key {key!r}")
                if value and misspelt(key, value):
                    raise ValueError(unknown("key", key, value))

    def check_schema(self, schema: dict[str, Any], condition: Condition) -> None:
        """Raises ValueError if no value that is valid under the schema could pass the condition."""
        if (leaves := schemas_at(schema, self.keys)) is None:
            return
        for value in (*(condition.among or ()), *(condition.outside or ()), *condition.bounds):
            alike = [leaf for leaf in leaves if value is None or _may_be(leaf, value)]
            if not alike:
                raise ValueError(f"the value there is never like {value!r}; name a key that holds such values")
            if isinstance(value, str) and all("enum" in leaf for leaf in alike):
                choices = [choice for leaf in alike for choice in leaf["enum"] if isinstance(choice, str)]
                if value not in choices:
                    raise ValueError(unknown("value", value, choices))


def _items(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        yield from (item for inner in value for item in _items(inner))
    else:
        yield value


def _may_be(schema: dict[str, Any], value: Any) -> bool:
    types = schema.get("type", [*_TYPES[type(value)]])
    return not _TYPES[type(value)].isdisjoint([types] if isinstance(types, str) else types)
