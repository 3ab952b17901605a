"""Load the outcomes of a topic, a file or a sink's folder into one table, and refuse a source that has holes."""

import codecs
import itertools
import json
import re
import shutil
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from clipmill.errors import ConfigError, JobError
from clipmill.kafka import DeadLetter, Record, read_dead_letters, read_topic
from clipmill.kafka.dlq.states import LetterState, read_markers
from clipmill.kafka.results import result_of, topic_holes
from clipmill.labels.flat_rows import outcome_json
from clipmill.labels.sink_listing import sink_listing
from clipmill.labels.sink_table import SINK_KEY, SINK_VERSION
from clipmill.labels.stored_vectors import StoredVectors, set_aside, vector_columns
from clipmill.labels.view import MACROS, with_keys
from clipmill.progress import counted, meter, warn
from clipmill.schema.failure import Failure, Outcome
from clipmill.schema.parse import explain, parse_job
from clipmill.schema.result import Result
from clipmill.scratch import Scratch, literal, no_room
from clipmill.settings import Settings
from clipmill.settings.kafka import KafkaSettings
from clipmill.storage.output import Location, locate
from clipmill.text import open_bytes

EXPORT_KEY, EXPORT_VERSION = b"clipmill.export", b"1"
_EXPECTED = "give the output of `clipmill label`, an export as JSON Lines or Parquet, or a sink's folder"
_BATCH_BYTES = 16 << 20
_DOWNLOADS = 16
_BLANK = r"CASE WHEN starts_with(doc, '{') THEN false ELSE regexp_full_match(doc, '\s*') END"
_MOST_LEVELS = 200  # pydantic's limit
# Only Python says that such a row is wrong, and why. DuckDB would follow any depth of nesting.
_DOUBTFUL = f"NOT complete OR strlen(doc) - strlen(replace(replace(doc, '{{', ''), '[', '')) > {_MOST_LEVELS}"


def outcome_of(doc: str | bytes, place: str = "a row") -> Outcome:
    """Raises ConfigError."""
    try:
        row = from_json(doc)
        if isinstance(row, dict):
            return Failure.model_validate(row) if "error" in row else Result.model_validate(row)
    except ValidationError as error:
        raise ConfigError(f"{place} is not a result or a failure ({explain(error)}); {_EXPECTED}") from None
    except ValueError as error:
        if "recursion limit" in str(error):
            raise ConfigError(f"{place} is nested more than {_MOST_LEVELS} levels deep; delete it") from None
        if "EOF" in str(error) and doc[:1] in ("{", b"{") and doc[-1:] not in ("\n", b"\n"):
            raise ConfigError(
                f"{place} is cut off; finish the file with `label --resume`, or delete that line"
            ) from None
    raise ConfigError(f"{place} is not a JSON object; {_EXPECTED}")


class OutcomeTable:
    """Fills a table with the columns of `with_keys`. `name` is what queries call it. `vectors` has its embeddings."""

    def __init__(self, scratch: Scratch, name: str) -> None:
        self._scratch, self.name, self._spool = scratch, name, f"{name}_read"
        self._next = 0
        self.vectors = StoredVectors(scratch, self._spool)
        scratch.database.execute(MACROS)
        self._append("SELECT NULL::VARCHAR AS doc, 0 AS place, NULL AS ms, 0 AS number WHERE false")
        scratch.table(f"{name}_strays", "SELECT 0::BIGINT AS position WHERE false")
        scratch.view(name, f"SELECT * EXCLUDE vectors FROM {self._spool} ANTI JOIN {name}_strays USING (position)")

    def load(self, source: str | Path | None, settings: Settings, *, dead_letters: bool, partial: bool) -> None:
        """Without a source, from Kafka. A file's failures are always loaded."""
        if source is None:
            kafka = settings.kafka
            # Letters come first: one that is replayed meanwhile is then overruled by its result.
            topics = [kafka.dead_letters_topic] * dead_letters + [kafka.results_topic]
            refuse_holes("Kafka", [hole for topic in topics for hole in topic_holes(kafka, topic)], partial=partial)
            if dead_letters:
                self._add_letters(kafka)
            self.add_records(counted(read_topic(kafka, kafka.results_topic), "reading results"))
            return
        location = locate(source, settings.sources)
        files = [location] if location.is_file() else _folder_files(location, partial=partial)
        with ExitStack() as copies:
            with ThreadPoolExecutor(_DOWNLOADS) as pool:
                fetched = pool.map(lambda file: copies.enter_context(file.reading()), files)
                paths = [*counted(fetched, "fetching files", len(files))]
            tables, blamed = defaultdict[bytes, list[Path]](list), location
            try:
                for file, path in zip(files, paths, strict=True):
                    blamed = file
                    if (schema := _parquet_schema(path)) is None:
                        self._add_lines(path)
                    else:
                        tables[schema.serialize().to_pybytes()].append(path)
                blamed = location
                for serialized, alike in tables.items():
                    self._add_tables(alike, pa.ipc.read_schema(pa.py_buffer(serialized)))
                for doc, place in self._scratch.query(f"SELECT doc, place FROM {self._spool} WHERE doubtful"):
                    if doc is None and not tables:
                        raise ConfigError(f"line {place} is not UTF-8, or is cut off; save it as UTF-8, or delete it")
                    outcome_of(doc or "", f"{'row' if tables else 'line'} {place}")
            except (ConfigError, OSError, EOFError, UnicodeError, zlib.error) as error:
                raise ConfigError(f"cannot read {blamed}: {getattr(error, 'strerror', None) or error}") from None

    def add_records(self, records: Iterable[Record], *, name_strays: bool = True) -> None:
        """Of the results topic. A stray record cannot be taken off it, so it is passed over with a warning."""
        for batch in _batches(records):
            first = self._next
            part = self._add_values(*zip(*((r.value, r.offset, r.timestamp_ms) for r in batch), strict=True))
            doubtful = f"SELECT position, complete AND code IS NULL FROM {part} WHERE doubtful OR code IS NOT NULL"
            for position, complete in self._scratch.query(doubtful):
                if not (complete or name_strays) or result_of(batch[position - first]) is None:
                    self._scratch.database.execute(f"INSERT INTO {self.name}_strays VALUES ({position})")

    def _add_letters(self, settings: KafkaSettings) -> None:
        letters = counted(unreplayed_letters(settings), "reading dead letters")
        rows = ((_letter_json(each), each.record.offset, each.record.timestamp_ms) for each in letters)
        while batch := [*itertools.islice(rows, 1000)]:
            self._add_values(*zip(*batch, strict=True))

    def _add_lines(self, path: Path) -> None:
        number = 1
        with meter("reading results") as progress:
            for lines in _line_batches(path):
                places, no_times = np.arange(number, number + len(lines)), pa.nulls(len(lines), pa.int64())
                self._add_values(lines, places, no_times, left_out=_BLANK)
                number += len(lines)
                progress.update(len(lines))

    def _add_values(self, values: Any, places: Any, times_ms: Any, *, left_out: str = "false") -> str:
        columns = {"value": pa.array(values, pa.large_binary()), "place": places, "ms": times_ms}
        self._scratch.database.register("batch", pa.table(columns | {"number": np.arange(len(places))}))
        part = self._append(f"FROM (SELECT TRY(decode(value)) AS doc, * FROM batch) WHERE ({left_out}) IS NOT TRUE")
        self._scratch.database.unregister("batch")
        self._next += len(places)
        return part

    def _add_tables(self, paths: Sequence[Path], schema: Any) -> None:
        of_sink = SINK_KEY in (schema.metadata or {})
        vectors = vector_columns(schema, of_sink=of_sink)
        # DuckDB would take a name with `[` or `*` for a pattern. Vectors are read later, when the file may be gone.
        links = [self._scratch.folder / f"{self._spool}-{self._next}-{number}" for number in range(len(paths))]
        for link, path in zip(links, paths, strict=True):
            try:
                shutil.copyfile(path, link) if vectors else link.symlink_to(path.resolve())
            except OSError as error:
                raise no_room(error) from None
        rest = pa.schema(field for field in schema if field not in vectors)
        column = {field.name: f"c{number}" for number, field in enumerate([*rest, *vectors])}
        names = ", ".join(column[name] for name in schema.names)
        rows = f"read_parquet({literal(map(str, links))}, hive_partitioning = false) t({names})"
        number = "(file_index::BIGINT << 32) + file_row_number"
        for field in vectors:
            self.vectors.add_column(field, rows, column[field.name], f"{self._next} + {number}")
        try:
            has_rest = of_sink and self._scratch.one(f"SELECT count({column['rest']}) FROM {rows}")[0] > 0
            self._append(f"""
                SELECT {outcome_json(rest, of_sink=of_sink, has_rest=has_rest)} AS doc,
                    {column.get("kafka.offset", "file_row_number + 1")} AS place,
                    {column.get("kafka.timestamp_ms", "NULL")} AS ms,
                    {number} AS number
                FROM {rows}
            """)
        except (duckdb.InvalidInputException, duckdb.InternalException, TypeError) as error:
            raise ConfigError(f"it is damaged ({error}); {_EXPECTED}") from None
        self._next += len(paths) << 32

    def _append(self, sql: str) -> str:
        position = f"{self._next} + number::BIGINT AS position"
        rows = f"(SELECT {position}, place::BIGINT AS place, ms::BIGINT AS ms, doc FROM ({sql}))"
        keyed = f"(SELECT *, {_DOUBTFUL} AS doubtful FROM ({with_keys(rows)}))"
        return self._scratch.append(self._spool, set_aside(keyed))


def unreplayed_letters(settings: KafkaSettings) -> Iterator[DeadLetter]:
    marked = read_markers(settings)
    return (letter for letter in read_dead_letters(settings) if marked(letter) is not LetterState.REPLAYED)


def refuse_holes(source: str, holes: Sequence[str], *, partial: bool) -> None:
    if holes and not partial:
        raise ConfigError(f"{source} lacks outcomes: {'; '.join(holes)}. Give --partial to go on with the rest")
    for hole in holes:
        warn(f"going on, though {hole}")


def _folder_files(folder: Location, *, partial: bool) -> list[Location]:
    if listing := sink_listing(folder):
        refuse_holes(str(folder), listing.holes, partial=partial)
        return [folder / name for name in listing.files]
    names = folder.files()
    if not (tables := [name for name in names if name.endswith(".parquet") and not re.search(r"(^|/)[._]", name)]):
        found = "the folder holds no Parquet files" if names else "there is no such file, nor a folder with files"
        raise ConfigError(f"cannot read {folder}: {found}; {_EXPECTED}")
    return [folder / name for name in tables]


def _parquet_schema(path: Path) -> Any:
    """None if the file is not Parquet."""
    with path.open("rb") as file:
        if file.read(4) != b"PAR1":
            return None
    try:
        schema = pq.read_schema(path)
    except pa.ArrowException as error:
        raise ConfigError(f"it is damaged or cut off ({error}); export or copy it again") from None
    marks = schema.metadata or {}
    for key, known, kind in ((EXPORT_KEY, EXPORT_VERSION, "export"), (SINK_KEY, SINK_VERSION, "sink's file")):
        if (version := marks.get(key, known)) != known:
            raise ConfigError(f"it is a version {version.decode()} {kind}; upgrade clipmill")
    return schema.with_metadata({SINK_KEY: SINK_VERSION} if SINK_KEY in marks else {})


def _line_batches(path: Path) -> Iterator[Any]:
    """Arrow arrays of lines in UTF-8. Python makes no object for a line."""
    with open_bytes(path) as file:
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        blocks: Iterable[bytes] = iter(lambda: file.read(_BATCH_BYTES), b"")
        if encoding != "utf-8":
            blocks = codecs.iterencode(codecs.iterdecode(blocks, encoding), "utf-8")
        unfinished = b""
        for read in blocks:
            block = unfinished + read
            offsets = np.append(0, np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1)
            unfinished = block[offsets[-1] :]
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(block)]
            yield pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
        if unfinished:
            yield pa.array([unfinished], pa.large_binary())


def _batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    batch, size = [], 0
    for record in records:
        batch.append(record)
        if (size := size + len(record.value or b"")) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _letter_json(letter: DeadLetter) -> bytes:
    """The failure, with the job's range and metadata as they were submitted."""
    row = letter.failure.model_dump(mode="json", exclude_none=True)
    with suppress(JobError):
        ranges = {f"{end}_{unit}" for end in ("start", "end") for unit in ("frame", "seconds")}
        row |= parse_job(letter.record.value).model_dump(include={"metadata", *ranges}, exclude_none=True)
    return to_json(row)
