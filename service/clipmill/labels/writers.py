"""Write rows as Parquet or CSV."""

import csv
import itertools
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from clipmill.labels.columns import ExportColumns

_ROWS_A_STEP = 1000
_BYTES_A_GROUP = 64 << 20
# Where commas do not separate, a spreadsheet may also start a cell after a semicolon, a tab or a line break.
_FORMULA = re.compile(r"^(?=[\t\r]|\s*[=+\-@＝＋－＠])|(?<=[;\t\r\n])(?=\"*(?:[=@]|[+-]\S))")


def write_parquet(path: Path, rows: Iterable[dict[str, Any]], columns: ExportColumns) -> None:
    schema = columns.schema()
    flat = iter(columns.flat_rows(rows))
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        group, size = [], 0
        while step := list(itertools.islice(flat, _ROWS_A_STEP)):
            group.append(pa.RecordBatch.from_pylist(step, schema))
            size += group[-1].nbytes
            if size >= _BYTES_A_GROUP:
                _write_group(writer, group)
                group, size = [], 0
        if group:
            _write_group(writer, group)


def _write_group(writer: Any, batches: list[Any]) -> None:
    writer.write_table(pa.Table.from_batches(batches))


def write_csv(path: Path, rows: Iterable[dict[str, Any]], columns: ExportColumns) -> None:
    """Without the byte-order mark, Excel garbles all but ASCII."""
    names = columns.schema().names
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, names))
        writer.writerows([_cell(cells.get(name)) for name in names] for cells in columns.flat_rows(rows))


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        value = json.dumps(value, ensure_ascii=False)
    return _FORMULA.sub("'", value) if isinstance(value, str) else value
