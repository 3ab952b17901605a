"""The table of a sink's files: typed columns that follow from a recipe, and JSON text for the rest."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa
from pydantic_core import from_json, to_json

from clipmill.kafka import Record
from clipmill.labels.shapes import arrow_fields, json_columns, json_field, recipe_shape, schema_shape
from clipmill.labels.stored_vectors import vector_type
from clipmill.recipes import Recipe
from clipmill.schema.job import RESERVED_NAMES
from clipmill.schema.result import Details, Result

SINK_KEY, SINK_VERSION = b"clipmill.sink", b"1"
# Readers make the column `recipe` from a folder's name. The answer of a task with one of these names goes in `rest`.
_TAKEN = ("recipe", "rest", "kafka")
_FIRST = pa.schema({
    "schema_version": pa.int64(), "job_id": pa.string(), "url": pa.string(), "start_frame": pa.int64(),
    "end_frame": pa.int64(),
})  # fmt: skip
_RECORD = pa.schema({"kafka.partition": pa.int64(), "kafka.offset": pa.int64(), "kafka.timestamp_ms": pa.int64()})
_NUMBERS = pa.list_(pa.float64())
_Fits = Callable[[Any], bool]
_FITS: dict[Any, _Fits] = {
    pa.string(): lambda value: type(value) is str,
    pa.bool_(): lambda value: type(value) is bool,
    pa.int64(): lambda value: type(value) is int and abs(value) < 2**63,
    pa.float64(): lambda value: type(value) is float or (type(value) is int and abs(value) <= 2**53),
}


def sink_schema(recipe: Recipe) -> Any:
    own = [field for field in arrow_fields(recipe_shape(recipe)) if field.name.partition(".")[0] not in _TAKEN]
    details = arrow_fields({"details": schema_shape(Details.model_json_schema())})
    details = [field for field in details if field.name not in ("details.confidence", "details.origin")]
    fields = [*_FIRST, *own, json_field("metadata"), *details, json_field("rest"), *_RECORD]
    return pa.schema(fields, metadata={SINK_KEY: SINK_VERSION})


def unsized_vectors(schema: Any, result: Result) -> dict[str, int]:
    """The width of each of its vectors whose column has none yet. A recipe names its model, but not that width."""
    return {
        task: len(vector)
        for task in result.details.embedded_by
        if isinstance(vector := result.answers.get(task), list) and vector and task in schema.names
        if schema.field(task).type == _NUMBERS
    }


def with_widths(schema: Any, widths: Mapping[str, int]) -> Any:
    for task, width in widths.items():
        if schema.field(task).type == _NUMBERS:
            schema = schema.set(schema.get_field_index(task), pa.field(task, vector_type(width)))
    return schema


def union_schema(schemas: Sequence[Any]) -> Any:
    """Every column. One whose types differ is text, to which readers can cast a number, or else a list of numbers."""
    fields: dict[str, Any] = {}
    for field in (field for schema in schemas for field in schema):
        if (kind := fields.setdefault(field.name, field).type) != field.type:
            numbers = all(each == _NUMBERS or pa.types.is_fixed_size_list(each) for each in (kind, field.type))
            fields[field.name] = pa.field(field.name, _NUMBERS if numbers else pa.string())
    return pa.schema(fields.values(), metadata={SINK_KEY: SINK_VERSION})


class TableBuilder:
    """Gathers one recipe's results. Nothing is lost: what has no column, or does not fit its own, goes in `rest`."""

    def __init__(self, schema: Any) -> None:
        self._rows: list[dict[str, Any]] = []
        self._batches: list[Any] = []
        self.use(schema)

    def use(self, schema: Any) -> None:
        """A later schema may only give a width to a column of vectors."""
        self.schema = schema
        self._batches = [batch.cast(schema) for batch in self._batches]
        self._tree: dict[str, Any] = {}
        """Shaped like a result, with each column's name and test where its value stands. JSON needs no test."""
        as_json = json_columns(schema)
        for field in schema:
            *path, key = steps = field.name.split(".")
            if steps[0] not in _TAKEN:
                branch = self._tree
                for step in path:
                    branch = branch.setdefault(step, {})
                branch[key] = field.name, None if field.name in as_json else _fits(field.type)

    def add(self, record: Record) -> None:
        cells: dict[str, Any] = dict(
            zip(_RECORD.names, (record.partition, record.offset, record.timestamp_ms), strict=True)
        )
        if rest := _place(from_json(record.value or b""), self._tree, cells):
            cells["rest"] = to_json(rest)
        self._rows.append(cells)

    def compact(self) -> None:
        """Rows take several times the memory as Python's objects."""
        if self._rows:
            self._batches.append(pa.RecordBatch.from_pylist(self._rows, self.schema))
            self._rows = []

    def table(self) -> Any:
        self.compact()
        return pa.Table.from_batches(self._batches)


def _fits(kind: Any) -> _Fits:
    if pa.types.is_struct(kind):
        fields = {field.name: _fits(field.type) for field in kind}
        return lambda value: (
            type(value) is dict and value.keys() == fields.keys() and all(fields[key](value[key]) for key in value)
        )
    if pa.types.is_fixed_size_list(kind):
        width = kind.list_size
        return lambda value: type(value) is list and len(value) == width and set(map(type, value)) <= {float, int}
    if not pa.types.is_list(kind):
        return _FITS[kind]
    item_fits = _fits(kind.value_type)
    return lambda value: type(value) is list and all(map(item_fits, value))


def _place(values: dict[str, Any], tree: dict[str, Any], cells: dict[str, Any], top: str = "") -> dict[str, Any]:
    """Fill the cells, and return what is left over."""
    rest = {}
    for key, value in values.items():
        column = tree.get(key)
        if value is None and column and (top or key) in RESERVED_NAMES:
            continue  # Outside an answer, null means the same as absent.
        if type(column) is tuple and column[1] is None:
            cells[column[0]] = to_json(value)
        elif type(column) is tuple and column[1](value):
            cells[column[0]] = value
        elif type(column) is dict and type(value) is dict and value:
            if inner := _place(value, column, cells, top or key):
                rest[key] = inner
        else:
            rest[key] = value
    return rest
