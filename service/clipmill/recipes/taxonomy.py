"""A category tree, and the prompt and the JSON Schema that follow from it."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from clipmill.settings.section import Section


def _text(value: object) -> object:
    if isinstance(value, bool | int | float):
        raise ValueError(f"YAML read this as {json.dumps(value)}, not as text; put it in quotes")
    return value


Text = Annotated[str, Field(pattern=r"\S"), BeforeValidator(_text)]


class _Described(Section):
    means: Text
    """The description that the model reads. `NAME: text` is short for `NAME: {means: text}`."""

    @model_validator(mode="before")
    @classmethod
    def _from_plain_text(cls, value: Any) -> Any:
        return {"means": value} if isinstance(value, str) else value


class SubTag(_Described):
    choices: Annotated[list[Text], Field(min_length=1)] | None = None
    """The allowed values. If unset, any text is allowed."""
    many: bool = False
    """Whether the answer is a non-empty list instead of one value."""

    def json_schema(self) -> dict[str, Any]:
        one = {"type": "string", "enum": self.choices} if self.choices else {"type": "string", "minLength": 1}
        if not self.many:
            return one
        most = len(self.choices) if self.choices else 20
        return {"type": "array", "items": one, "minItems": 1, "maxItems": most, "uniqueItems": True}

    def describe(self) -> str:
        if not self.choices:
            return f"{self.means} (a list)" if self.many else self.means
        amount = "a list of one or more of" if self.many else "one of"
        return f"{self.means} ({amount}: {', '.join(map(_quoted, self.choices))})"


class Category(_Described):
    sub_tags: dict[Text, SubTag] = Field(default_factory=dict)
    """Further fields that the model must fill in when it chooses this category."""
    overrides: bool = False
    """Whether a long clip gets this category if any one of its windows does."""


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def _closed(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def category_schema(name: str, category: Category) -> dict[str, Any]:
    sub_tags = {key: sub_tag.json_schema() for key, sub_tag in category.sub_tags.items()}
    return _closed({"primary_category": {"type": "string", "enum": [name]}, "sub_tags": _closed(sub_tags)})


def taxonomy_schema(categories: Mapping[str, Category]) -> dict[str, Any]:
    return {"anyOf": [category_schema(name, category) for name, category in categories.items()]}


def describe_taxonomy(categories: Mapping[str, Category]) -> str:
    """The part of the prompt that lists the categories. It shows no example, which a model might copy."""
    lines = ["The categories, each with its sub-tags:"]
    for name, category in categories.items():
        lines.append(f"- {_quoted(name)}: {category.means}")
        lines += [f"  - {_quoted(key)}: {sub_tag.describe()}" for key, sub_tag in category.sub_tags.items()]
    lines.append(
        '\nReply with one JSON object and nothing else. Its key "primary_category" holds the name of one category. '
        'Its key "sub_tags" holds an object with every sub-tag of that category and no others, each in a few words.'
    )
    return "\n".join(lines)
