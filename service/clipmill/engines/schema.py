"""The part of a JSON Schema that decoding can enforce. The whole is checked on the answer afterwards."""

from collections.abc import Mapping
from typing import Any

# xgrammar emits invalid JSON under a bound on a string's length, and refuses schemas that hold the rest.
_UNENFORCED = {
    "minLength", "maxLength", "format", "multipleOf", "uniqueItems", "contains", "minContains", "maxContains",
    "propertyNames",
}  # fmt: skip
_MAPS_OF_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions"}
_VALUES = {"const", "enum", "default", "examples"}


def enforceable(schema: Any) -> Any:
    if isinstance(schema, list | tuple):
        return [enforceable(item) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    kept = {}
    for key, value in schema.items():
        if key in _MAPS_OF_SCHEMAS:
            kept[key] = {name: enforceable(item) for name, item in value.items()}
        elif key not in _UNENFORCED:
            kept[key] = value if key in _VALUES else enforceable(value)
    return kept
