"""Check a user's JSON Schema, and derive the constraint that an engine can decode under."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.protocols import Validator
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

# xgrammar writes invalid JSON under a string's length limits, and vLLM refuses a schema with the others.
# The validator still holds answers to them.
_LEFT_TO_THE_VALIDATOR = (
    "minLength", "maxLength", "format", "multipleOf", "uniqueItems", "contains", "minContains", "maxContains",
    "propertyNames",
)  # fmt: skip


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    """The schema and every schema inside it."""
    if isinstance(schema, dict):
        yield schema
        for inner in DRAFT202012.subresources_of(schema):
            yield from _parts(inner)


def check_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Raises ValueError unless this is a JSON Schema that is complete in itself."""
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"not a JSON Schema, at {error.json_path}: {error.message}") from None
    resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
    for part in _parts(schema):
        try:
            resolver.lookup(part.get("$ref", "#"))
        except Unresolvable:
            raise ValueError(f"$ref {part['$ref']!r} points at nothing inside this schema") from None
    return schema


def validator_for(schema: dict[str, Any]) -> Validator:
    # With an empty registry no $ref is ever fetched.
    return Draft202012Validator(schema, registry=Registry())


def decoding_constraint(schema: Mapping[str, Any]) -> dict[str, Any]:
    constraint = copy.deepcopy(dict(schema))
    for part in _parts(constraint):
        for keyword in _LEFT_TO_THE_VALIDATOR:
            part.pop(keyword, None)
    return constraint
