"""Check a user's JSON Schema, and derive the constraint that an engine can decode under."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jsonschema_rs import Draft202012Validator, RegexOptions, ValidationError
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from clipmill.nearest import unknown
from clipmill.settings.yaml_file import MOST_LEVELS

Validator = Draft202012Validator

# xgrammar writes invalid JSON under a string's length limits, and vLLM refuses a schema with the others.
# The validator still holds answers to them.
_LEFT_TO_THE_VALIDATOR = (
    "minLength", "maxLength", "format", "multipleOf", "uniqueItems", "contains", "minContains", "maxContains",
    "propertyNames",
)  # fmt: skip
# These judge the very value that their schema judges, and not a part of it.
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas")
_DEFINITIONS = ("$defs", "definitions")
_MOST_PARTS = 20_000


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    """The schema and every schema inside it."""
    if isinstance(schema, dict):
        yield schema
        for inner in DRAFT202012.subresources_of(schema):
            yield from _parts(inner)


def check_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Raises ValueError unless this is a JSON Schema that is complete in itself, and quick to validate with."""
    if nested_deeper(schema, MOST_LEVELS):
        raise ValueError(f"it is nested more than {MOST_LEVELS} levels deep")
    try:
        validator_for(schema)
    except ValidationError as error:
        if error.message.endswith('is not a "regex"'):
            advice = "write it without lookaround, backreferences or huge counts, since it must match in linear time"
            raise ValueError(f"at {json_path(error)}: {error.message[:300]}; {advice}") from None
        if error.instance_path:
            raise ValueError(f"not a JSON Schema, at {json_path(error)}: {error.message[:300]}") from None
        raise ValueError(f"a $ref points at nothing inside this schema ({error.message[:300]})") from None
    _check_references(schema)
    return schema


def nested_deeper(value: Any, levels: int) -> bool:
    level = [value]
    for _ in range(levels + 1):
        inner = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [item for items in inner for item in items]
    return bool(level)


def _check_references(schema: dict[str, Any]) -> None:
    """Walks the schema as if each $ref were written out, up to where it leads back into itself."""
    resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
    # Each part comes with those around it, and with those of them that judge the same value.
    waiting: list[tuple[Any, frozenset[int], frozenset[int]]] = [(schema, frozenset(), frozenset())]
    for _ in range(_MOST_PARTS + 1):
        if not waiting:
            return
        part, around, in_place = waiting.pop()
        if not isinstance(part, dict) or id(part) in around:
            continue
        if len(around) > MOST_LEVELS:
            raise ValueError(f"with each $ref written out, it is nested more than {MOST_LEVELS} levels deep")
        around, in_place = around | {id(part)}, in_place | {id(part)}
        for reference in (part[key] for key in ("$ref", "$dynamicRef") if key in part):
            try:
                target = resolver.lookup(reference).contents
            except Unresolvable:
                raise ValueError(f"$ref {reference!r} points at nothing inside this schema") from None
            if id(target) in in_place:
                raise ValueError(f"$ref {reference!r} only leads back to itself; put it under `properties` or `items`")
            waiting.append((target, around, in_place))
        for key in part.keys() - _DEFINITIONS:
            same = in_place if key in _IN_PLACE else frozenset()
            waiting += [(inner, around, same) for inner in DRAFT202012.subresources_of({key: part[key]})]
    raise ValueError(f"with each $ref written out, it has more than {_MOST_PARTS:,} parts; simplify it")


def schemas_at(schema: dict[str, Any], keys: Sequence[str]) -> list[dict[str, Any]] | None:
    """The schemas that a value under these keys may have, through lists; None if it may be anything.

    Raises ValueError for a key that the schema does not name.
    """
    resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))

    def branches(parts: list[Any]) -> list[dict[str, Any]]:
        seen: dict[int, dict[str, Any]] = {}
        found = []
        while parts:
            if isinstance(part := parts.pop(), dict) and id(part) not in seen:
                seen[id(part)] = part
                inner = [each for key in ("allOf", "anyOf", "oneOf", "prefixItems") for each in part.get(key, ())]
                inner += [part[key] for key in ("items", "then", "else") if key in part]
                inner += [resolver.lookup(part["$ref"]).contents] if "$ref" in part else []
                parts += inner
                found += [part] if "properties" in part or not inner else []
        return found

    parts = branches([schema])
    for key in keys:
        objects = [part for part in parts if "object" in part.get("type", "object") and "enum" not in part]
        if any(
            "properties" not in part or part.get("additionalProperties") or part.get("patternProperties")
            for part in objects
        ):
            return None
        if key not in (known := {name for part in objects for name in part["properties"]}):
            raise ValueError(unknown("key", key, known))
        parts = branches([part["properties"].get(key) for part in objects])
    return parts if parts and all(part.get("type") != "array" for part in parts) else None


def validator_for(schema: dict[str, Any]) -> Validator:
    """It fetches no $ref, and matches patterns in linear time."""
    return Draft202012Validator(schema, offline=True, pattern_options=RegexOptions(), validate_formats=False)


def json_path(error: ValidationError) -> str:
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.instance_path)


def decoding_constraint(schema: Mapping[str, Any]) -> dict[str, Any]:
    constraint = copy.deepcopy(dict(schema))
    for part in _parts(constraint):
        for keyword in _LEFT_TO_THE_VALIDATOR:
            part.pop(keyword, None)
    return constraint
