"""The types of results' values, from a JSON Schema or from the values themselves, and the columns that they give."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import pyarrow as pa

from clipmill.recipes import Recipe
from clipmill.schema.timed import TIMED_TEXTS

Shape = Any
"""As DuckDB's `json_structure` writes it: a type's name, `[SHAPE]` for a list, or a dict of shapes for an object."""
Steps = tuple[str, ...]
"""A path, such as `("tag", "primary_category")`."""

JSON, NULL = "JSON", "NULL"
_SQL_TYPES = {"string": "VARCHAR", "boolean": "BOOLEAN", "integer": "BIGINT", "number": "DOUBLE", "null": NULL}
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_ARROW_TYPES = {"VARCHAR": pa.string(), "BOOLEAN": pa.bool_(), "BIGINT": pa.int64(), "DOUBLE": pa.float64()}
_JSON_MARK = {b"clipmill.type": b"json"}
_MOST_KEYS = 10_000


def either(one: Shape, other: Shape) -> Shape:
    """The shape that holds the values of both. It may change `one`."""
    if NULL in (one, other):
        return other if one == NULL else one
    if isinstance(one, dict) and isinstance(other, dict):
        for key, inner in other.items():
            if key in one or len(one) < _MOST_KEYS:
                one[key] = either(one.get(key, NULL), inner)
        return one
    if isinstance(one, list) and isinstance(other, list):
        return [either(one[0], other[0])]
    return one if one == other else "DOUBLE" if {str(one), str(other)} == {"BIGINT", "DOUBLE"} else JSON


def value_shape(structure: Any, *, in_list: bool = False) -> Shape:
    """From the `json_structure` of one value. There `JSON` means an empty object, or a list's unlike items."""
    if isinstance(structure, dict):
        return {key: value_shape(inner, in_list=in_list) for key, inner in structure.items()}
    if isinstance(structure, list):
        return [value_shape(structure[0], in_list=True)]
    return "BIGINT" if structure.endswith("INT") else {} if structure == JSON and not in_list else structure


def recipe_shape(recipe: Recipe) -> Shape:
    """Of each answer, and of the confidence of each category."""
    schemas = {name: task.answer_schema for name, task in recipe.tasks.items()}
    answers = {name: "VARCHAR" if schema is None else schema_shape(schema) for name, schema in schemas.items()}
    scored = {name: "DOUBLE" for name, task in recipe.tasks.items() if task.kind.scored}
    return answers | {"details": {"confidence": scored}}


def schema_shape(schema: Any, definitions: dict[str, Any] | None = None) -> Shape:
    """Of the values that are valid under a JSON Schema."""
    if not isinstance(schema, dict):
        return JSON
    definitions = schema.get("$defs", {}) if definitions is None else definitions
    if reference := schema.get("$ref"):
        others = dict(definitions)  # A definition that holds itself ends as JSON.
        return schema_shape(others.pop(reference.removeprefix("#/$defs/"), None), others)
    values = [schema["const"]] if "const" in schema else schema.get("enum", ())
    kinds = schema.get("type") or [_JSON_TYPES.get(type(value)) for value in values]
    if isinstance(kinds, list) and kinds:
        return reduce(either, (schema_shape(schema | {"type": kind or JSON}, definitions) for kind in kinds))
    if properties := schema.get("properties"):
        return {key: schema_shape(inner, definitions) for key, inner in properties.items()}
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return reduce(either, (schema_shape(branch, definitions) for branch in branches))
    if kinds == "array":
        return [schema_shape(schema.get("items"), definitions)]
    return _SQL_TYPES.get(kinds or JSON, JSON)


def has_plain_keys(shape: dict[str, Shape]) -> bool:
    """Whether each key can be a step of a path. DuckDB does not tell upper from lower case."""
    plain = {key.lower() for key in shape if key and key.isprintable() and "." not in key}
    return len(plain) == len(shape)


def columns(shape: Shape, path: Steps = ()) -> Iterator[tuple[Steps, Shape]]:
    """Each column's path, and its type: a scalar, a list of scalars or of timed texts, JSON, or NULL if only that."""
    if isinstance(shape, dict) and (not path or has_plain_keys(shape)):
        for key, inner in shape.items():
            yield from columns(inner, (*path, key))
    elif isinstance(shape, list) and str(shape[0]) in (*_ARROW_TYPES, NULL):
        yield path, ["VARCHAR"] if shape == [NULL] else shape
    elif len(path) == 1 and _holds_timed_texts(shape):
        yield path, schema_shape(TIMED_TEXTS)
    else:
        yield path, shape if isinstance(shape, str) else JSON


def _holds_timed_texts(shape: Shape) -> bool:
    """Their keys may come in any order, and their seconds as whole numbers."""
    if not (isinstance(shape, list) and isinstance(shape[0], dict)):
        return False
    fields = {key: "DOUBLE" if kind == "BIGINT" else kind for key, kind in shape[0].items()}
    return bool([fields] == schema_shape(TIMED_TEXTS))


def arrow_field(path: Steps, kind: Shape) -> Any:
    name = ".".join(path)
    return json_field(name) if kind in (JSON, NULL) else pa.field(name, _arrow_type(kind))


def _arrow_type(kind: Shape) -> Any:
    if isinstance(kind, dict):
        return pa.struct({key: _arrow_type(inner) for key, inner in kind.items()})
    return pa.list_(_arrow_type(kind[0])) if isinstance(kind, list) else _ARROW_TYPES[kind]


def arrow_fields(shape: Shape) -> list[Any]:
    return [arrow_field(path, kind) for path, kind in columns(shape)]


def json_field(name: str) -> Any:
    return pa.field(name, pa.string(), metadata=_JSON_MARK)


def json_columns(schema: Any) -> set[str]:
    return {field.name for field in schema if _JSON_MARK.items() <= (field.metadata or {}).items()}
