"""The columns that a recipe's results can have, whatever results there are."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

import pyarrow as pa

from clipmill.labels.columns import json_field
from clipmill.recipes import Recipe

_SCALARS = {"string": pa.string(), "boolean": pa.bool_(), "integer": pa.int64(), "number": pa.float64()}
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_ANY = "any"
_Shape = Any
"""An Arrow type; a dict of shapes, for an object; `_ANY`, where only JSON will do; or None, for null alone."""


def recipe_columns(recipe: Recipe) -> list[Any]:
    """Arrow fields for each answer, and for the confidence of each category."""
    schemas = {name: task.answer_schema for name, task in recipe.tasks.items()}
    answers = [
        field
        for name, schema in schemas.items()
        for field in schema_columns({"type": "string"} if schema is None else schema, name)
    ]
    scored = (name for name, task in recipe.tasks.items() if task.categories)
    return answers + [pa.field(f"details.confidence.{name}", pa.float64()) for name in scored]


def schema_columns(schema: dict[str, Any], name: str) -> list[Any]:
    """Arrow fields for a value that is valid under this JSON Schema, each named by its path from `name`."""
    return list(_fields(name, _shape(schema, schema.get("$defs", {}))))


def _fields(name: str, shape: _Shape) -> Iterator[Any]:
    if isinstance(shape, dict):
        for key, inner in shape.items():
            yield from _fields(f"{name}.{key}", inner)
    else:
        yield pa.field(name, shape) if isinstance(shape, pa.DataType) else json_field(name)


def _shape(schema: Any, definitions: dict[str, Any]) -> _Shape:
    if not isinstance(schema, dict):
        return _ANY
    if reference := schema.get("$ref"):
        others = dict(definitions)  # A definition that holds itself ends as JSON.
        return _shape(others.pop(reference.removeprefix("#/$defs/"), None), others)
    values = [schema["const"]] if "const" in schema else schema.get("enum", ())
    kinds = schema.get("type") or [_JSON_TYPES.get(type(value)) for value in values]
    if isinstance(kinds, list) and kinds:
        return _either(_shape(schema | {"type": kind or _ANY}, definitions) for kind in kinds)
    if properties := schema.get("properties"):
        # A dot in a key would make the path ambiguous.
        dotted = "." in "".join(properties)
        return _ANY if dotted else {key: _shape(inner, definitions) for key, inner in properties.items()}
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return _either(_shape(branch, definitions) for branch in branches)
    if kinds == "array":
        item = _shape(schema.get("items"), definitions)
        return pa.list_(item) if isinstance(item, pa.DataType) and item in _SCALARS.values() else _ANY
    return None if kinds == "null" else _SCALARS.get(kinds or _ANY, _ANY)


def _either(shapes: Iterable[_Shape]) -> _Shape:
    def merged(one: _Shape, other: _Shape) -> _Shape:
        if one is None or other is None:
            return other if one is None else one
        if isinstance(one, dict) and isinstance(other, dict):
            return {key: merged(one.get(key), other.get(key)) for key in one | other}
        kinds = {str(one), str(other)}
        return one if len(kinds) == 1 else pa.float64() if kinds == {"int64", "double"} else _ANY

    return reduce(merged, shapes)
