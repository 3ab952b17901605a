"""Tables on disk, joined by DuckDB, so that memory does not grow with a campaign."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

from clipmill.errors import ClipmillError

Mask = npt.NDArray[np.bool_]

_DUCKDB = {"memory_limit": "384MB", "threads": "2", "preserve_insertion_order": "false"}
_OFFLINE = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false"}
_GROUP_ROWS = 50_000
_GROUP_BYTES = 16 << 20
_BATCH_ROWS = 2048
_TYPES = {int: pa.int64(), bool: pa.bool_(), str: pa.string(), bytes: pa.binary()}


class Scratch:
    """In SQL, each table also has the column `position`, which counts its rows from 0."""

    def __init__(self, folder: Path, database: duckdb.DuckDBPyConnection) -> None:
        self._folder, self._database = folder, database
        self._sizes: dict[str, int] = {}

    def store(self, table: str, rows: Iterable[Sequence[Any]], **columns: type) -> int:
        """Returns the number of rows."""
        schema = pa.schema({name: _TYPES[kind] for name, kind in columns.items()})
        count = 0
        try:
            with pq.ParquetWriter(self._folder / table, schema, compression="zstd", use_dictionary=False) as writer:
                for group in _groups(rows):
                    writer.write_table(pa.table(list(zip(*group, strict=True)), schema=schema))
                    count += len(group)
        except OSError as error:
            raise _no_room(error) from None
        stored = self._database.read_parquet(str(self._folder / table), file_row_number=True)
        stored.select("* RENAME (file_row_number AS position)").create_view(table)
        self._sizes[table] = count
        return count

    def view(self, name: str, sql: str) -> None:
        self._database.sql(sql).create_view(name)

    def query(self, sql: str) -> Iterator[tuple[Any, ...]]:
        cursor = self._database.execute(sql)
        while rows := cursor.fetchmany(_BATCH_ROWS):
            yield from rows

    def mask(self, table: str, sql: str) -> Mask:
        """Which of the table's rows have a position that the query returns."""
        chosen = np.zeros(self._sizes[table], bool)
        for batch in pa.RecordBatchReader.from_stream(self._database.sql(sql)):
            chosen[batch.column(0).to_numpy()] = True
        return chosen

    def rows(self, table: str, mask: Mask, *columns: str) -> Iterator[tuple[Any, ...]]:
        """In the order of storing, which a join would lose and a sort would be slow to restore."""
        position = 0
        with pq.ParquetFile(self._folder / table) as file:
            for number in range(file.num_row_groups):
                count = file.metadata.row_group(number).num_rows
                chosen, position = mask[position : position + count], position + count
                if chosen.any():
                    group = file.read_row_group(number, columns, use_threads=False).filter(chosen)
                    yield from zip(*(group[column].to_pylist() for column in columns), strict=True)


def _groups(rows: Iterable[Sequence[Any]]) -> Iterator[list[Sequence[Any]]]:
    group, size = [], 0
    for row in rows:
        group.append(row)
        size += sum(len(cell) for cell in row if isinstance(cell, bytes))
        if len(group) == _GROUP_ROWS or size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


@contextmanager
def scratch_space() -> Iterator[Scratch]:
    """Only its owner can read the folder, since jobs may hold credentials."""
    with tempfile.TemporaryDirectory(prefix="clipmill-") as folder:
        try:
            with duckdb.connect(config={**_DUCKDB, **_OFFLINE, "temp_directory": f"{folder}/spill"}) as database:
                database.execute("SET enable_progress_bar = false")
                yield Scratch(Path(folder), database)
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise _no_room(error) from None


def _no_room(error: Exception) -> ClipmillError:
    return ClipmillError(f"cannot work in {tempfile.gettempdir()} ({error}); point TMPDIR at a disk with more room")
