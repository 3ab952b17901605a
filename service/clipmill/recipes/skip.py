"""Rules that end a job before the engine, by its clip's measurements."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from clipmill.nearest import unknown
from clipmill.schema.result import Measurements
from clipmill.settings.section import Section

NUMBERS = tuple(name for name, field in Measurements.model_fields.items() if field.annotation is float)
"""The measurements that a rule can name."""

_Threshold = Annotated[float, Field(ge=0, le=1)]


class Rule(Section):
    over: _Threshold | None = None
    """Skip a clip whose measurement is greater than this."""
    under: _Threshold | None = None
    """Skip a clip whose measurement is less than this."""

    @model_validator(mode="after")
    def _keeps_something(self) -> Self:
        if self.over is None and self.under is None:
            raise ValueError("give `over`, `under` or both")
        if self.over is not None and self.under is not None and self.over < self.under:
            raise ValueError(f"every clip is over {self.over:g} or under {self.under:g}; exchange the two")
        return self

    def matches(self, value: float) -> bool:
        return (self.over is not None and value > self.over) or (self.under is not None and value < self.under)


def _known(rules: dict[str, Rule]) -> dict[str, Rule]:
    for name in rules:
        if name not in NUMBERS:
            raise ValueError(unknown("measurement", name, NUMBERS))
    return rules


SkipRules = Annotated[dict[str, Rule], AfterValidator(_known)]


def first_match(rules: Mapping[str, Rule], measurements: Measurements) -> str | None:
    """The name of the rule that skips the clip."""
    return next((name for name, rule in rules.items() if rule.matches(getattr(measurements, name))), None)
