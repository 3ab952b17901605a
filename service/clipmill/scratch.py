"""Tables on disk, joined by DuckDB, so that memory does not grow with a campaign."""

import glob
import os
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

_DUCKDB = {
    "memory_limit": "1400MB",
    "enable_external_file_cache": "false",
    "threads": str(min(4, os.cpu_count() or 1)),
    "preserve_insertion_order": "false",
    # So a join always hashes its right side, and whole results stream past on the left.
    "disabled_optimizers": "join_order,build_side_probe_side",
}
# A join or a sort would take nearly all the memory, and leave none for the rows that stream through it.
_EACH_CONNECTION = "SET operator_memory_limit = '700MB'; SET enable_progress_bar = false"
_OFFLINE = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false"}
_GROUP_ROWS = 50_000
_GROUP_BYTES = 16 << 20
_BATCH_ROWS = 2048
_TYPES = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), str: pa.string(), bytes: pa.binary()}


def literal(value: str | Path | Iterable[str]) -> str:
    """A text, or a list of texts, in SQL."""
    if isinstance(value, str | Path):
        return "('" + str(value).replace("'", "''").replace("\0", "' || chr(0) || '") + "')"
    return f"[{', '.join(map(literal, value))}]::VARCHAR[]"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Scratch:
    def __init__(self, folder: Path, database: duckdb.DuckDBPyConnection) -> None:
        self.folder, self.database = folder, database
        self._sizes: dict[str, int] = {}
        self._appended: set[str] = set()
        self._parts = 0

    def store(self, table: str, rows: Iterable[Sequence[Any]], **columns: type) -> int:
        """Returns the number of rows. In SQL the table also has the column `position`, which counts them from 0."""
        schema = pa.schema({name: _TYPES[kind] for name, kind in columns.items()})
        count = 0
        try:
            with pq.ParquetWriter(self.folder / table, schema, compression="zstd", use_dictionary=False) as writer:
                for group in _groups(rows):
                    writer.write_table(pa.table(list(zip(*group, strict=True)), schema=schema))
                    count += len(group)
        except OSError as error:
            raise no_room(error) from None
        stored = self.database.read_parquet(str(self.folder / table), file_row_number=True)
        stored.select("* RENAME (file_row_number AS position)").create_view(table)
        self._sizes[table] = count
        return count

    def view(self, name: str, sql: str) -> None:
        self.database.execute(f"CREATE OR REPLACE VIEW {name} AS {sql}")

    def table(self, name: str, sql: str) -> None:
        """For narrow rows, which stay in memory while they fit."""
        self.database.execute(f"CREATE OR REPLACE TABLE {name} AS {sql}")

    def append(self, name: str, sql: str) -> str:
        """Add wide rows, such as whole results, to a table of compressed files. Returns the new rows, for a FROM."""
        (folder := self.folder / name).mkdir(exist_ok=True)
        self._parts += 1
        options = "COMPRESSION zstd, COMPRESSION_LEVEL -5, DICTIONARY_SIZE_LIMIT 256, ROW_GROUP_SIZE_BYTES '24MB'"
        self.database.execute(f"COPY ({sql}) TO ? (FORMAT parquet, {options})", [str(folder / f"{self._parts:09}")])
        if name not in self._appended:
            self._appended.add(name)
            self.view(name, f"FROM {_files(folder, '*')}")
        return _files(folder, f"{self._parts:09}")

    def one(self, sql: str) -> tuple[Any, ...]:
        [row] = self.query(sql)
        return row

    def connect(self) -> duckdb.DuckDBPyConnection:
        """Another connection to the same tables."""
        connection = self.database.cursor()
        connection.execute(_EACH_CONNECTION)
        return connection

    def query(self, sql: str) -> Iterator[tuple[Any, ...]]:
        """Other queries may run while this one is read."""
        with self.connect() as cursor:
            cursor.execute(sql)
            while rows := cursor.fetchmany(_BATCH_ROWS):
                yield from rows

    def mask(self, table: str, sql: str) -> Mask:
        """Which of the table's rows have a position that the query returns."""
        chosen = np.zeros(self._sizes[table], bool)
        for batch in pa.RecordBatchReader.from_stream(self.database.sql(sql)):
            chosen[batch.column(0).to_numpy()] = True
        return chosen

    def positions(self, name: str, mask: Mask) -> None:
        self.database.from_arrow(pa.table({"position": np.flatnonzero(mask)})).create(name)

    def rows(self, table: str, mask: Mask, *columns: str) -> Iterator[tuple[Any, ...]]:
        """In the order of storing, which a join would lose and a sort would be slow to restore."""
        position = 0
        with pq.ParquetFile(self.folder / table) as file:
            for number in range(file.num_row_groups):
                count = file.metadata.row_group(number).num_rows
                chosen, position = mask[position : position + count], position + count
                if chosen.any():
                    group = file.read_row_group(number, columns, use_threads=False).filter(chosen)
                    yield from zip(*(group[column].to_pylist() for column in columns), strict=True)


def _files(folder: Path, pattern: str) -> str:
    return f"read_parquet({literal(f'{glob.escape(str(folder))}/{pattern}')}, hive_partitioning = false)"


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
                database.execute(_EACH_CONNECTION)
                yield Scratch(Path(folder), database)
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise no_room(error) from None


def no_room(error: Exception) -> ClipmillError:
    return ClipmillError(f"cannot work in {tempfile.gettempdir()} ({error}); point TMPDIR at a disk with more room")
