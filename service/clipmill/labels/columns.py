"""Turn nested outcomes into typed columns, each named by its path, such as `tag.primary_category`."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

FORMAT_KEY, FORMAT_VERSION = b"clipmill.export", b"1"
_JSON_MARK = {b"clipmill.type": b"json"}
_MOST_COLUMNS_A_FIELD = 200
_JSON, _EMPTY_LIST = "json", "[]"
_SCALARS = {str: "text", bool: "bool", int: "int", float: "float"}
_TYPES = {"text": pa.string(), "bool": pa.bool_(), "int": pa.int64(), "float": pa.float64()}
_KINDS = {t: kind for kind, t in _TYPES.items()} | {pa.list_(t): f"[{kind}]" for kind, t in _TYPES.items()}
_FIRST = {"schema_version": "int", "job_id": "text", "url": "text", "start_frame": "int", "end_frame": "int"}
_LAST = ("metadata", "error", "details")


def _kind(value: Any) -> str:
    kind = _SCALARS.get(type(value))
    if kind == "int" and abs(value) > 2**53:
        return "big" if abs(value) < 2**63 else _JSON  # A float cannot stand in for it.
    if kind is None and type(value) is list:
        types = set(map(type, value))
        if types <= {int, float} and value:
            return _JSON if max(map(abs, value)) > 2**53 else "[float]" if float in types else "[int]"
        return _EMPTY_LIST if not value else "[text]" if types == {str} else _JSON
    return kind or _JSON


def _arrow_type(kinds: set[str]) -> Any:
    """None if only JSON can hold them all."""
    if _EMPTY_LIST in kinds and all(kind.startswith("[") for kind in kinds):
        kinds = kinds - {_EMPTY_LIST} or {"[text]"}
    if all(kind.startswith("[") for kind in kinds):
        item = _arrow_type({kind.strip("[]") for kind in kinds})
        return None if item is None else pa.list_(item)
    if kinds <= {"int", "big"} or kinds <= {"int", "float"}:
        return pa.float64() if "float" in kinds else pa.int64()
    return _TYPES.get(next(iter(kinds))) if len(kinds) == 1 else None


class ExportColumns:
    """Learns from every row, and then lays each one out."""

    def __init__(self) -> None:
        self._kinds: dict[str, set[str]] = {name: {kind} for name, kind in _FIRST.items()}
        self._widths: Counter[str] = Counter()
        self._whole: set[str] = set()
        """Objects with too many different keys, or a dot in one, which stay one column of JSON."""

    def learn(self, row: dict[str, Any]) -> None:
        for name, value in self._cells(row).items():
            if type(value) is dict and name not in self._whole and name.partition(".")[0] not in self._whole:
                self._keep_whole(name)  # in every row, or a query on its columns would miss this one
            if name not in self._kinds:
                field = name.partition(".")[0]
                if field in self._whole and name != field:
                    continue
                self._widths[field] += 1
                if self._widths[field] > _MOST_COLUMNS_A_FIELD and field not in self._whole:
                    self._keep_whole(field)
                    continue
                self._kinds[name] = set()
            self._kinds[name].add(_kind(value))

    def expect(self, fields: Iterable[Any]) -> None:
        """After the rows: add these typed columns, so that they do not depend on which answers happened to occur."""
        for field in fields:
            if field.metadata is None and not any(field.name.startswith(f"{whole}.") for whole in self._whole):
                self._kinds.setdefault(field.name, set()).add(_KINDS[field.type])

    def _keep_whole(self, field: str) -> None:
        self._whole.add(field)
        self._kinds = {name: kinds for name, kinds in self._kinds.items() if not name.startswith(f"{field}.")}
        self._kinds[field] = {_JSON}

    def _cells(self, row: dict[str, Any], prefix: str = "", cells: dict[str, Any] | None = None) -> dict[str, Any]:
        cells = {} if cells is None else cells
        for key, value in row.items():
            name = prefix + key
            # A dot in a key would make the path ambiguous.
            if type(value) is dict and name not in self._whole and "." not in "".join(value):
                self._cells(value, name + ".", cells)
            elif value is not None:
                cells[name] = value
        return cells

    def schema(self) -> Any:
        def place(name: str) -> tuple[int, str]:
            field = name.partition(".")[0]
            return (0, "") if name in _FIRST else (2 + _LAST.index(field), name) if field in _LAST else (1, name)

        fields = []
        for name in sorted(self._kinds, key=place):
            kind = _arrow_type(self._kinds[name])
            fields.append(json_field(name) if kind is None else pa.field(name, kind))
        return pa.schema(fields, metadata={FORMAT_KEY: FORMAT_VERSION})

    def flat_rows(self, rows: Iterable[dict[str, Any]]) -> Iterable[dict[str, Any]]:
        as_json = json_columns(self.schema())
        for cells in map(self._cells, rows):
            for name in as_json & cells.keys():
                cells[name] = json.dumps(cells[name], ensure_ascii=False)
            yield cells


def json_field(name: str) -> Any:
    return pa.field(name, pa.string(), metadata=_JSON_MARK)


def json_columns(schema: Any) -> set[str]:
    return {field.name for field in schema if _JSON_MARK.items() <= (field.metadata or {}).items()}


def nested(cells: dict[str, Any], as_json: set[str]) -> dict[str, Any]:
    """The row that the cells came from, less its nulls and empty objects."""
    row: dict[str, Any] = {}
    for name, value in cells.items():
        if value is not None:
            *path, key = name.split(".")
            parent = row
            for step in path:
                parent = parent.setdefault(step, {})
            parent[key] = json.loads(value) if name in as_json else value
    return row
