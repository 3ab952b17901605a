"""The base of every group of settings."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from clipmill.nearest import unknown


class Section(BaseModel):
    """Keys that are all known. A field's docstring is its entry in the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in values:
                if key not in known:
                    raise ValueError(unknown("key", str(key), known))
        return values
