"""Turn the ranges that a row holds, in any unit and number, into the fields of one job each."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from clipmill.manifests.cells import read_cell, structured
from clipmill.manifests.row import invalid_row

PAIRS = {"range_seconds": ("start_seconds", "end_seconds"), "range_frames": ("start_frame", "end_frame")}
_IN_MILLISECONDS = {"start_ms": "start_seconds", "end_ms": "end_seconds"}
RANGE_TARGETS = (*PAIRS, *_IN_MILLISECONDS, "duration_seconds")
"""What `--column` can make of a column, besides a job's own fields."""
RANGE_FIELDS = (*RANGE_TARGETS, *PAIRS["range_seconds"], *PAIRS["range_frames"])

_TIME = r"\d+(?::\d\d){1,2}(?:[.,]\d+)?|\d+(?:\.\d*)?"
# `2-4`, NumPy's `[2. 4.]`, a subtitle's `0:02 --> 0:04`, and Charades' `c092 2.0 4.0`.
_WRITTEN = re.compile(rf"\[?\s*(?:([^\W\d]\w*) +)?({_TIME})(?:\s*(?:-->|[-–~,]|to)\s*|\s+)({_TIME})\s*\]?")


class Pair(NamedTuple):
    start: Any
    end: Any
    label: str | None = None


def pairs_in(cell: Any) -> Pair | list[Pair] | None:
    """One range, a list of them, or None if the cell holds something else."""
    match value := structured(cell):
        case [str() | int() | float() as start, str() | int() | float() as end] if not pairs_in(start):
            return Pair(start, end)
        case {"start": start, "end": end}:
            return Pair(start, end)
        case list():
            items = [pairs_in(item) for item in value]
            return [item for item in items if isinstance(item, Pair)] if all(type(i) is Pair for i in items) else None
        case str():
            found = [_WRITTEN.fullmatch(part.strip()) for part in value.rstrip("; ").split(";")]
            pairs = [Pair(match[2], match[3], match[1]) for match in found if match]
            return None if len(pairs) < len(found) else pairs[0] if len(pairs) == 1 else pairs
    return None


def each_range(fields: dict[str, Any], columns: dict[str, str], parallel: Collection[str]) -> Iterator[dict[str, Any]]:
    """Raises JobError. `columns` names each field's column.

    A list in the metadata, under one of the `parallel` keys, is shared out if it has one item for each range.
    """
    for target in PAIRS.keys() & fields.keys():
        if (pairs := pairs_in(fields[target])) is None:
            raise invalid_row(f"{columns[target]} is {str(fields[target])[:60]!r}, not [start, end] or a list of such")
        fields = fields | {target: pairs}
    lists = {name: fields[name] for name in (*RANGE_FIELDS, "job_id") if isinstance(fields.get(name), list)}
    if not lists:
        yield _as_job_range(fields, columns)
        return
    count = max(map(len, lists.values()))
    if not count or any(len(items) != count for items in lists.values()):
        held = " and ".join(f"{columns[name]} holds {len(items)}" for name, items in lists.items())
        raise invalid_row(f"{held} items; there must be one for each job")
    metadata = fields.get("metadata") or {}
    cells = {key: structured(metadata.get(key)) for key in parallel}
    shared = {key: items for key, items in cells.items() if isinstance(items, list) and len(items) == count}
    for at in range(count):
        own = {name: items[at] for name, items in lists.items()}
        if shared:
            own["metadata"] = metadata | {key: items[at] for key, items in shared.items()}
        yield _as_job_range(fields | own, columns)


def _as_job_range(given: dict[str, Any], columns: dict[str, str]) -> dict[str, Any]:
    fields = {name: value for name, value in given.items() if name not in RANGE_FIELDS}

    def put(field: str, value: object, source: str) -> None:
        if field in fields:
            raise invalid_row(f"{columns[source]} and another column both give `{field}`; make one of them metadata")
        fields[field] = value

    def number(source: str, value: Any, field: str) -> Any:
        value = read_cell(columns[source], value, field, ".") if isinstance(value, str) else value
        if type(value) not in (int, float):
            raise invalid_row(f"{columns[source]} holds {str(value)[:60]!r}, which is not a number")
        return value

    for name in sorted(given.keys() - fields.keys(), key=lambda name: name == "duration_seconds"):
        value = given[name]
        if name in PAIRS:
            for field, end in zip(PAIRS[name], value[:2], strict=True):
                put(field, number(name, end, field), name)
            if value.label:
                fields["metadata"] = fields.get("metadata", {}) | {columns[name]: value.label}
        elif name in _IN_MILLISECONDS:
            put(_IN_MILLISECONDS[name], number(name, value, name) / 1000, name)
        elif name == "duration_seconds":
            put("end_seconds", round(fields.get("start_seconds", 0) + number(name, value, name), 9), name)
        else:
            put(name, number(name, value, name), name)
    return fields
