"""Learn the types of a table of results, and read its JSON as typed values."""

import json
from collections.abc import Iterable
from functools import reduce

from clipmill.errors import ConfigError
from clipmill.labels.shapes import JSON, NULL, Shape, Steps, columns, either, has_plain_keys, schema_shape, value_shape
from clipmill.schema.timed import TIMED_TEXTS, TimedText
from clipmill.scratch import Scratch, identifier, literal

_FIRST = {
    "schema_version": "BIGINT", "job_id": "VARCHAR", "url": "VARCHAR", "start_frame": "BIGINT", "end_frame": "BIGINT",
}  # fmt: skip
_LAST = ("metadata", "error", "details")
_MOST_COLUMNS = 200
_MOST_STEPS = 16


def learn_shape(scratch: Scratch, table: str) -> Shape:
    """The shape that holds every value of the table's `doc`. Python sees each distinct structure, not each row."""
    structures = scratch.query(f"SELECT DISTINCT json_structure(doc) FROM {table}")
    shape = reduce(either, (value_shape(json.loads(structure)) for (structure,) in structures), dict(_FIRST))
    if not has_plain_keys(shape):
        raise ConfigError(
            f"the tasks {', '.join(map(repr, sorted(shape.keys() - {*_FIRST, *_LAST})[:20]))} cannot all be columns, "
            "since a name has a dot or two differ only in case; choose one recipe with --recipe, or export JSON Lines"
        )
    _keep_large_numbers(scratch, table, shape)
    return shape


def _keep_large_numbers(scratch: Scratch, table: str, shape: Shape) -> None:
    """A number that its type would round or refuse, such as a 64-bit hash in the metadata, stays JSON."""
    numbers = {
        path: kind
        for path, kind in table_columns(shape)
        if path[0] not in (*_FIRST, "details") and kind in ("BIGINT", "DOUBLE", ["BIGINT"], ["DOUBLE"])
    }
    if not numbers:
        return
    as_doubles = {path: ["DOUBLE"] if isinstance(kind, list) else "DOUBLE" for path, kind in numbers.items()}
    lists = [value_at(path) if isinstance(kind, list) else f"[{value_at(path)}]" for path, kind in numbers.items()]
    largest = ", ".join(f"max(greatest(list_max({values}), -list_min({values})))" for values in lists)
    found = scratch.one(f"SELECT {largest} FROM {transformed(table, nested(as_doubles.items()))}")
    for (path, kind), value in zip(numbers.items(), found, strict=True):
        if (value or 0) >= (2**63 if "BIGINT" in kind else 2**53):
            reduce(dict.__getitem__, path[:-1], shape)[path[-1]] = JSON


def table_columns(shape: Shape) -> list[tuple[Steps, Shape]]:
    """A column for each path that has a value: the job's, the answers', and then the rest."""
    fields = {name: _bounded(inner) for name, inner in shape.items()}
    if isinstance(details := shape.get("details"), dict):
        fields["details"] = {name: _bounded(inner) for name, inner in details.items()}

    def place(path: Steps) -> tuple[int, str]:
        return (0, "") if path[0] in _FIRST else (2 + _LAST.index(path[0]) if path[0] in _LAST else 1, ".".join(path))

    return sorted(((path, kind) for path, kind in columns(fields) if kind != NULL), key=lambda column: place(column[0]))


def _bounded(shape: Shape) -> Shape:
    """An object with endless keys, or of great depth, is one value."""
    paths = [path for path, _ in columns(shape, ("",))]
    return JSON if len(paths) > _MOST_COLUMNS or any(len(path) > _MOST_STEPS for path in paths) else shape


def structure(shape: Shape, named: str = "", steps: int = 0) -> Shape:
    """For `json_transform`. An object that cannot be a struct is JSON, unless `named` names keys that can be one."""
    if steps > _MOST_STEPS:
        return JSON
    if steps == 1 and shape == [NULL] and any(f".{key}" in named for key in TimedText.__annotations__):
        return schema_shape(TIMED_TEXTS)  # No clip has any speech, say, so only the expression tells what it would be.
    if isinstance(shape, list):
        return [structure(shape[0], named, steps + 1)]
    if not isinstance(shape, dict):
        return "VARCHAR" if shape == NULL or (named and shape == JSON) else shape
    if steps and (len(shape) > _MOST_COLUMNS or not has_plain_keys(shape)):
        shape = {key: inner for key, inner in shape.items() if has_plain_keys({key: inner}) and key in named}
    fields = {key: structure(inner, named, steps + 1) for key, inner in shape.items()}
    return fields if fields and has_plain_keys(fields) else JSON


def nested(values: Iterable[tuple[Steps, Shape]]) -> Shape:
    tree: Shape = {}
    for (*path, key), value in values:
        reduce(lambda branch, step: branch.setdefault(step, {}), path, tree)[key] = value
    return tree


def transformed(table: str, shape: Shape) -> str:
    """A subquery with the table's columns, and its `doc` as the struct `typed`."""
    return f"(SELECT *, json_transform(doc, {literal(json.dumps(shape))}) AS typed FROM {table})"


def value_at(path: Steps) -> str:
    return ".".join(map(identifier, ("typed", *path)))
