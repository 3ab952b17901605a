"""Stream results and failures from the files that clipmill wrote, or from Kafka."""

import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from clipmill.errors import ConfigError
from clipmill.kafka.results import open_letters, read_results
from clipmill.schema.failure import Failure, Outcome
from clipmill.schema.job import RESERVED_NAMES
from clipmill.schema.parse import explain
from clipmill.schema.result import Result
from clipmill.settings.kafka import KafkaSettings
from clipmill.settings.sources import SourceSettings
from clipmill.storage.output import Location, locate
from clipmill.text import open_text

_EXPECTED = "give the output of `clipmill label`, an export as JSON Lines or Parquet, or a sink's folder"
SINK_STATE = ".sink"
"""The hidden folder in which a sink keeps what is not results."""
_Row = tuple[str, dict[str, Any], int]
"""Its place in the file, its fields, and its Kafka timestamp or 0."""


def kafka_outcomes(settings: KafkaSettings) -> Iterator[Outcome]:
    """Every committed result, then the dead letters that have not been replayed. A job that ran twice comes twice."""
    yield from (result for _, result in read_results(settings))
    yield from (letter.failure for letter in open_letters(settings))


def read_outcomes(source: str | Path, stores: SourceSettings | None = None) -> Iterator[Outcome]:
    """From `label`'s output, an export or a sink's folder, local or in a store. An error names the place."""
    return (outcome for outcome, _ in timed_outcomes(locate(source, stores or SourceSettings())))


def timed_outcomes(source: Location) -> Iterator[tuple[Outcome, int]]:
    """Each with the time of its labelling, in milliseconds since 1970, or 0 if the file does not say."""
    if source.is_file():
        yield from _file_outcomes(source)
        return
    names = source.files()
    tables = [name for name in names if name.endswith(".parquet") and not re.search(r"(^|/)[._]", name)]
    if not tables and not any(name.startswith(SINK_STATE) for name in names):
        found = "the folder holds no Parquet files" if names else "there is no such file, nor a folder with files"
        raise ConfigError(f"cannot read {source}: {found}; {_EXPECTED}")
    for name in tables:
        yield from _file_outcomes(source / name)


def _file_outcomes(source: Location) -> Iterator[tuple[Outcome, int]]:
    with source.reading() as path:
        try:
            with path.open("rb") as file:
                rows = _parquet_rows(path) if file.read(4) == b"PAR1" else _json_rows(path)
            for place, row, timestamp_ms in rows:
                try:
                    outcome = Failure.model_validate(row) if "error" in row else Result.model_validate(row)
                except ValidationError as error:
                    message = f"{place} is not a result or a failure ({explain(error)}); {_EXPECTED}"
                    raise ConfigError(message) from None
                yield outcome, timestamp_ms or _labelled_ms(outcome)
        except (ConfigError, OSError, EOFError, UnicodeError, zlib.error) as error:
            raise ConfigError(f"cannot read {source}: {getattr(error, 'strerror', None) or error}") from None


def _labelled_ms(outcome: Outcome) -> int:
    if isinstance(outcome, Result) and outcome.details.labelled_at:
        with suppress(ValueError):
            return round(datetime.fromisoformat(outcome.details.labelled_at).timestamp() * 1000)
    return 0


def _json_rows(path: Path) -> Iterator[_Row]:
    with open_text(path) as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line.encode())
            except (ValueError, RecursionError):
                row = None
            if row is None and line.startswith("{") and not line.endswith("\n"):
                raise ConfigError(
                    f"line {number} is cut off; finish the file with `label --resume`, or delete that line"
                )
            if not isinstance(row, dict):
                raise ConfigError(f"line {number} is not a JSON object; {_EXPECTED}")
            yield f"line {number}", row, 0


def _parquet_rows(path: Path) -> Iterator[_Row]:
    # pyarrow is slow to import.
    import pyarrow as pa
    import pyarrow.parquet as pq

    from clipmill.labels.columns import FORMAT_KEY, FORMAT_VERSION, json_columns, nested
    from clipmill.labels.sink_table import SINK_KEY, SINK_VERSION, restore

    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            marks = file.schema_arrow.metadata or {}
            for key, known, kind in ((FORMAT_KEY, FORMAT_VERSION, "export"), (SINK_KEY, SINK_VERSION, "sink's file")):
                if (version := marks.get(key, known)) != known:
                    raise ConfigError(f"it is a version {version.decode()} {kind}; upgrade clipmill")
            as_json = json_columns(file.schema_arrow)
            rows = (nested(cells, as_json) for batch in file.iter_batches(1024) for cells in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                timestamp_ms = restore(row) if SINK_KEY in marks else 0
                yield f"row {number}", _restored(row), timestamp_ms
    except pa.ArrowException as error:
        raise ConfigError(f"it is damaged or cut off ({error}); export or copy it again") from None


def _restored(row: dict[str, Any]) -> dict[str, Any]:
    if "error" not in row:
        row.get("details", {}).get("model", {}).setdefault("revision", None)
        return row
    answers = {name: row.pop(name) for name in [*row] if name not in RESERVED_NAMES}
    return row | {"partial_answers": answers or None}
