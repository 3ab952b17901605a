"""Rows from a Parquet file."""

import datetime
import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from clipmill.errors import ConfigError
from clipmill.manifests.row import MOST_COLUMNS, RawRow, invalid_row, too_wide

_BATCH_ROWS = 64  # Their cells are measured only once they are in memory.


def parquet_rows(path: Path) -> Iterator[RawRow]:
    """The columns that pandas made of its own index are left out."""
    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            if len(names) > MOST_COLUMNS:
                raise ConfigError(too_wide(len(names)))
            # An export keeps values of mixed types as JSON.
            as_json = [
                field.name for field in file.schema_arrow if (field.metadata or {}).get(b"clipmill.type") == b"json"
            ]
            batches = file.iter_batches(_BATCH_ROWS, columns=names)
            rows = (cells for batch in batches for cells in batch.to_pylist(maps_as_pydicts="strict"))
            for number, cells in enumerate(rows, 1):
                try:
                    decoded = {name: json.loads(cells[name] or "null") for name in as_json}
                    yield RawRow(number, json.loads(json.dumps(cells | decoded, default=_as_json)))
                except UnicodeDecodeError:
                    yield RawRow(number, invalid_row("a cell holds bytes that are not text; drop that column"))
    except (pa.ArrowException, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"it cannot be read as Parquet: {error}") from None


def _as_json(value: object) -> str | float:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return value.decode() if isinstance(value, bytes) else str(value)
