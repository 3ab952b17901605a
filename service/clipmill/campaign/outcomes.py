"""Stream results and failures from a file that clipmill wrote, or from Kafka."""

import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from clipmill.errors import ConfigError
from clipmill.kafka.results import open_letters, read_results
from clipmill.messages import RESERVED_NAMES, Failure, Outcome, Result, explain
from clipmill.settings.kafka import KafkaSettings
from clipmill.text import open_text

_EXPECTED = "give the output of `clipmill label`, or an export as JSON Lines or Parquet"


def kafka_outcomes(settings: KafkaSettings) -> Iterator[Outcome]:
    """Every committed result, then the dead letters that have not been replayed. A job that ran twice comes twice."""
    yield from (result for _, result in read_results(settings))
    yield from (letter.failure for letter in open_letters(settings))


def read_outcomes(path: Path) -> Iterator[Outcome]:
    """From `label`'s output, or an export as JSON Lines or Parquet. Raises ConfigError, naming the place."""
    try:
        if path.exists() and not path.is_file():
            raise ConfigError(f"it is not a plain file; {_EXPECTED}")
        with path.open("rb") as file:
            rows = _parquet_rows(path) if file.read(4) == b"PAR1" else _json_rows(path)
        for place, row in rows:
            try:
                yield Failure.model_validate(row) if "error" in row else Result.model_validate(row)
            except ValidationError as error:
                raise ConfigError(f"{place} is not a result or a failure ({explain(error)}); {_EXPECTED}") from None
    except (ConfigError, OSError, EOFError, UnicodeError, zlib.error) as error:
        raise ConfigError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _json_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    with open_text(path) as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line.encode())
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                raise ConfigError(f"line {number} is not a JSON object; {_EXPECTED}")
            yield f"line {number}", row


def _parquet_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    # pyarrow is slow to import.
    import pyarrow as pa
    import pyarrow.parquet as pq

    from clipmill.campaign.export.columns import FORMAT_KEY, FORMAT_VERSION, json_columns, nested

    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            if (version := (file.schema_arrow.metadata or {}).get(FORMAT_KEY, FORMAT_VERSION)) != FORMAT_VERSION:
                raise ConfigError(f"it is a version {version.decode()} export; upgrade clipmill")
            as_json = json_columns(file.schema_arrow)
            rows = (nested(cells, as_json) for batch in file.iter_batches(1024) for cells in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield f"row {number}", _restored(row)
    except pa.ArrowException as error:
        raise ConfigError(str(error)) from None


def _restored(row: dict[str, Any]) -> dict[str, Any]:
    if "error" not in row:
        row.get("details", {}).get("model", {}).setdefault("revision", None)
        return row
    answers = {name: row.pop(name) for name in [*row] if name not in RESERVED_NAMES}
    return row | {"partial_answers": answers or None}
