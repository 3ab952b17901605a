"""A shard, and the record of what became of its clips. They tell `pack` what an earlier run did."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from clipmill.dataset.rows import INDEX_SCHEMA, Row

TRAIN, VALIDATION = "train", "validation"
STATE_VERSION = 2
# What became of a clip that did not fail.
PACKED, DUPLICATE, UNFINISHED = "packed", "duplicate", "unfinished"
_MARKS = {"digest": pa.string(), "event_id": pa.string(), "offset": pa.float64()}
RECORD_SCHEMA = pa.schema([*INDEX_SCHEMA, *_MARKS.items()])
COMPARISONS = pa.schema(
    {"one": pa.int64(), "other": pa.int64(), "same": pa.bool_(), "stamped": pa.int8(), "cropped": pa.int8()},
    {"clipmill.schema_version": str(STATE_VERSION)},
)
"""Pairs of clips, by digests that name neither. `same` is null for a pair that is only proposed."""
_KEY, _FAILED_KEY = b"clipmill.record", b"clipmill.failed"


class Shard(NamedTuple):
    split: str
    number: int

    @property
    def name(self) -> str:
        return f"{self.split}-{self.number:06}"


def identity(row: Row) -> tuple[str, str]:
    """Of a record's clip, whether it is packed or left out."""
    return row["job_id"], row.get("event_id") or ""


@dataclass(frozen=True)
class ShardRecord:
    shard: Shard
    rows: pa.Table = field(default_factory=RECORD_SCHEMA.empty_table)
    """Its part of the index. A row also has the `digest` of its labels. That of an event has its
    `event_id`, and the `offset` of its first frame in the labelled clip."""
    left_out: list[Row] = field(default_factory=list)
    """Its other clips: `job_id`, `url`, `code` and `digest`, with `message` or with `kept` and `distance`."""
    files: dict[str, int] | None = field(default_factory=dict)
    """The size of each file that is as the rows say, by its path in the set. Version 1 does not tell."""
    leftovers: list[str] = field(default_factory=list)
    """Other files that may be there, and must go."""
    digest: str | None = None
    """Of the plan that it fulfils. None while its files are being written."""
    settled: bool = False
    """Whether it would be no use to try any of its clips again."""
    timed: list[str] = field(default_factory=list)
    """The tasks for which each clip has a WebVTT file."""

    def members(self) -> Iterator[tuple[Any, ...]]:
        """Each clip's job id, event id, URL and code, and the job that it is a copy of."""
        for row in (*self.rows.select(["job_id", "event_id", "url"]).to_pylist(), *self.left_out):
            yield *identity(row), row["url"], row.get("code", PACKED), row.get("kept")

    def counts(self) -> Counter[str]:
        return Counter({PACKED: len(self.rows)}) + Counter(row["code"] for row in self.left_out)

    def to_bytes(self) -> bytes:
        rest = {name: value for name, value in vars(self).items() if name not in ("shard", "rows")}
        table = self.rows.replace_schema_metadata({_KEY: json.dumps({"schema_version": STATE_VERSION} | rest)})
        pq.write_table(table, file := pa.BufferOutputStream(), compression="zstd")
        return bytes(file.getvalue())

    @classmethod
    def from_bytes(cls, shard: Shard, content: bytes) -> Self:
        table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
        marks, rows = table.schema.metadata, table.replace_schema_metadata()
        for name, kind in _MARKS.items():
            if name not in rows.column_names:
                rows = rows.append_column(name, pa.nulls(len(rows), kind))
        rows = rows.select(RECORD_SCHEMA.names)
        if _KEY not in marks:
            return cls(shard, rows, json.loads(marks[_FAILED_KEY]), files=None)
        return cls(
            shard, rows, **{key: value for key, value in json.loads(marks[_KEY]).items() if key != "schema_version"}
        )
