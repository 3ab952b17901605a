"""The files of a packed set, and how a shard is written in each format."""

import io
import json
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from clipmill.dataset.rows import SCHEMA, VERSION, Row
from clipmill.errors import ConfigError
from clipmill.storage.output import Location

TRAIN, VALIDATION = "train", "validation"
CARD, INDEX, FAILED, DUPLICATES = "README.md", "index.parquet", "failed.jsonl", "duplicates.jsonl"
_STATE = ".pack"
_METADATA = "metadata.parquet"
_FAILED_KEY = b"clipmill.failed"
_UPLOADS_AT_ONCE = 8


class SetFormat(StrEnum):
    WEBDATASET = "webdataset"
    VIDEOFOLDER = "videofolder"


class Shard(NamedTuple):
    split: str
    number: int
    clips: int  # as planned

    @property
    def name(self) -> str:
        return f"{self.split}-{self.number:06}"


class PackedClip(NamedTuple):
    row: Row
    video: Callable[[], bytes]


@dataclass(frozen=True)
class ShardRecord:
    """What became of a shard's clips. It is stored last, and so marks the shard as done."""

    rows: pa.Table  # its part of the index
    failed: list[Row]


class PackedSet:
    """Every file appears whole or not at all."""

    def __init__(self, out: Location, form: SetFormat) -> None:
        self.out, self._format = out, form
        self._state = out / _STATE
        self._names_in = cache(lambda folder: [*(out / folder).files()])

    def claim(self, plan: Row, long_digest: Callable[[], str]) -> None:
        """Store the plan. Raises ConfigError if the folder has another, since their shards would mix."""
        file = self._state / "plan.json"
        # Look twice, since another part may have begun meanwhile.
        if not file.is_file() and (taken := next(self._names_taken(), None)) and not file.is_file():
            raise ConfigError(f"{self.out} holds a {taken} that `pack` did not write; give another --out")
        file.create(json.dumps(plan, indent=1).encode())
        try:
            begun = dict(json.loads(file.read_bytes()))
        except (ValueError, TypeError):
            raise ConfigError(f"{file} is damaged; give another --out") from None
        if begun.get("schema_version") != VERSION:
            raise ConfigError(f"{self.out} was packed in version {begun.get('schema_version')}; upgrade clipmill")
        if len(str(begun.get("labels"))) > len(plan["labels"]):
            plan = plan | {"labels": long_digest()}
        others = [
            "other labels or filters" if name == "labels" else f"{name.replace('_', '-')} {json.dumps(begun.get(name))}"
            for name in plan
            if plan[name] != begun.get(name)
        ]
        if others:
            raise ConfigError(
                f"{self.out} was begun with {', '.join(others)}; use the same, give another --out, "
                f"or delete the whole folder, with its hidden {_STATE}"
            )

    def _names_taken(self) -> Iterator[str]:
        """Files that would be overwritten, or loaded as part of the set."""
        yield from (name for name in (CARD, INDEX) if (self.out / name).is_file())
        yield from (f"{split}/{name}" for split in (TRAIN, VALIDATION) for name in (self.out / split).files())

    def done(self) -> set[str]:
        """The names of the shards that have a record."""
        return {name.removesuffix(".parquet") for name in self._state.files()}

    def record(self, shard: Shard) -> ShardRecord:
        file = self._record_file(shard)
        try:
            rows = pq.ParquetFile(pa.BufferReader(file.read_bytes())).read(use_threads=False)
        except pa.ArrowException:
            raise ConfigError(f"{file} is damaged; delete it, and its shard is cut again") from None
        return ShardRecord(rows.replace_schema_metadata(), json.loads(rows.schema.metadata[_FAILED_KEY]))

    def holds(self, shard: Shard, record: ShardRecord) -> bool:
        """Whether the shard's files are still there. `rm -r OUT/*`, for one, leaves the hidden records."""
        if not len(record.rows):
            return True
        place = self.out / self._path(shard)
        if self._format is SetFormat.WEBDATASET:
            return place.is_file()
        return place.files().keys() >= {_METADATA, *_video_names(record.rows)}

    def write(self, shard: Shard, samples: Sequence[PackedClip], failed: list[Row]) -> None:
        """A shard without samples gets no file, since `datasets` cannot load an empty one."""
        rows = pa.Table.from_pylist([sample.row for sample in samples], SCHEMA)
        path = self._path(shard)
        if samples and self._format is SetFormat.WEBDATASET:
            self._delete_partial_files(shard.split, f".{shard.name}.")
            _write_tar(self.out / path, samples)
        elif samples:
            self._delete_partial_files(path, ".")
            _write_folder(self.out / path, samples, rows)
        rows = _with(rows, split=[shard.split] * len(rows), shard=[path] * len(rows))
        _write_table(self._record_file(shard), rows.replace_schema_metadata({_FAILED_KEY: json.dumps(failed)}))

    def _path(self, shard: Shard) -> str:
        return f"{shard.split}/{shard.name}" + (".tar" if self._format is SetFormat.WEBDATASET else "")

    def _record_file(self, shard: Shard) -> Location:
        return self._state / f"{shard.name}.parquet"

    def _delete_partial_files(self, folder: str, prefix: str) -> None:
        """Those that a killed run left."""
        for name in self._names_in(folder):
            if name.startswith(prefix) and name.endswith(".partial"):
                (self.out / folder / name).delete()

    def write_list(self, name: str, rows: Iterable[Row]) -> None:
        with (self.out / name).writing() as path, path.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps({"schema_version": VERSION} | row, ensure_ascii=False) + "\n" for row in rows)


def _write_tar(file: Location, samples: Sequence[PackedClip]) -> None:
    with file.writing() as path, tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for row, video in samples:
            members = {
                "mp4": video(),
                "json": json.dumps(row, ensure_ascii=False).encode(),
                "txt": row["text"].encode(),
            }
            for suffix, content in members.items():
                header = tarfile.TarInfo(f"{row['key']}.{suffix}")
                header.size = len(content)
                tar.addfile(header, io.BytesIO(content))


def _write_folder(folder: Location, samples: Sequence[PackedClip], rows: pa.Table) -> None:
    names = _video_names(rows)
    with ThreadPoolExecutor(_UPLOADS_AT_ONCE) as threads:
        list(threads.map(lambda name, sample: (folder / name).write_bytes(sample.video()), names, samples))
    _write_table(folder / _METADATA, _with(rows, file_name=names))


def _video_names(rows: pa.Table) -> list[str]:
    return [f"{key}.mp4" for key in rows["key"].to_pylist()]


def _with(rows: pa.Table, **columns: list[str]) -> pa.Table:
    for name, cells in columns.items():
        rows = rows.append_column(name, pa.array(cells, pa.string()))
    return rows


def _write_table(file: Location, rows: pa.Table) -> None:
    with file.writing() as path:
        pq.write_table(rows, path, compression="zstd")
