"""The folder of a set: its stored options, its records, and the files that an earlier run left."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq

from clipmill.dataset.formats import FORMATS, SHARD_FILE, ShardFile, ShardFiles
from clipmill.dataset.options import SetFormat
from clipmill.dataset.record import COMPARISONS, STATE_VERSION, TRAIN, VALIDATION, Shard, ShardRecord
from clipmill.dataset.rows import Row
from clipmill.errors import ConfigError
from clipmill.storage.output import Location

CARD, INDEX, FAILED, DUPLICATES = "README.md", "index.parquet", "failed.jsonl", "duplicates.jsonl"
_STATE = ".pack"
_RECORD = re.compile(rf"({TRAIN}|{VALIDATION})-(\d+)\.parquet")
_COMPARED = re.compile(rf"{_STATE}/compared-\w+\.parquet")
_PARTIAL = re.compile(
    rf"(({TRAIN}|{VALIDATION}|{_STATE})/(.*/)?\.[^/]+|\.({CARD}|{INDEX}|{FAILED}|{DUPLICATES}))\.[0-9a-f]{{8}}\.partial"
)
_AT_ONCE = 8


class PackedSet:
    """Every file appears whole or not at all."""

    def __init__(self, out: Location, form: SetFormat) -> None:
        self.out, self.format = out, form
        self._sizes = out.files()  # before the plan is looked for, since another part may begin meanwhile
        self._plan = out / _STATE / "plan.json"
        self._begun = self._stored_plan() if self._plan.is_file() else None

    def _stored_plan(self) -> Row:
        try:
            begun = dict(json.loads(self._plan.read_bytes()))
        except (ValueError, TypeError):
            raise ConfigError(f"{self._plan} is damaged; give another --out") from None
        if begun.get("schema_version") not in (1, STATE_VERSION):
            raise ConfigError(f"{self.out} was packed in version {begun.get('schema_version')}; upgrade clipmill")
        return begun

    def check(self, plan: Row, long_digest: Callable[[], str], *, update: bool) -> None:
        """Raises ConfigError unless this plan may be written here."""
        if (begun := self._begun) is None:
            for name in self._sizes:
                if name in (CARD, INDEX) or name.startswith((f"{TRAIN}/", f"{VALIDATION}/")):
                    raise ConfigError(f"{self.out} holds a {name} that `pack` did not write; give another --out")
            return
        others = {name for name in plan if plan[name] != begun.get(name)} - {"schema_version"}
        if fixed := [name for name in plan if name in others - {"labels", "text"}]:
            listed = ", ".join(f"{name.replace('_', '-')} {json.dumps(begun.get(name))}" for name in fixed)
            raise ConfigError(
                f"{self.out} was begun with {listed}; use the same, give another --out, "
                f"or delete the whole folder, with its hidden {_STATE}"
            )
        if not update and begun["schema_version"] == 1 and begun.get("labels") == long_digest():
            others.discard("labels")
        if others and not update:
            other = "other labels or filters" if "labels" in others else f"text {json.dumps(begun.get('text'))}"
            raise ConfigError(f"{self.out} was begun with {other}; give --update to make it match these")

    def claim(self, plan: Row) -> None:
        content = json.dumps(plan, indent=1).encode()
        if self._begun is None:
            self._plan.create(content)
            self._begun = self._stored_plan()  # of the part that came first
            self.check(plan, str, update=False)
        elif self._begun != plan:
            self._plan.write_bytes(content)

    def recorded(self) -> list[Shard]:
        names = map(_RECORD.fullmatch, (self.out / _STATE).files())
        return sorted(Shard(name[1], int(name[2])) for name in names if name)

    def record(self, shard: Shard) -> ShardRecord:
        file = self._record_file(shard)
        try:
            return ShardRecord.from_bytes(shard, file.read_bytes())
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
            raise ConfigError(f"{file} is damaged; delete it, and its shard is cut again") from None

    def records(self, shards: Sequence[Shard]) -> Iterator[ShardRecord]:
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            for start in range(0, len(shards), _AT_ONCE):
                yield from threads.map(self.record, shards[start : start + _AT_ONCE])

    def store(self, record: ShardRecord) -> None:
        self._record_file(record.shard).write_bytes(record.to_bytes())

    def _record_file(self, shard: Shard) -> Location:
        return self.out / _STATE / f"{shard.name}.parquet"

    def comparisons(self) -> Iterator[pa.Table]:
        for file in (self.out / name for name in self._sizes if _COMPARED.fullmatch(name)):
            try:
                yield pq.ParquetFile(pa.BufferReader(file.read_bytes())).read(use_threads=False).cast(COMPARISONS)
            except (pa.ArrowException, OSError, ValueError):
                raise ConfigError(f"{file} is damaged; delete it, and its clips are compared again") from None

    def add_comparisons(self, table: pa.Table) -> None:
        """As a file of their own, since other parts add theirs meanwhile."""
        pq.write_table(table, file := pa.BufferOutputStream(), compression="zstd")
        name = hashlib.sha256(content := bytes(file.getvalue())).hexdigest()[:16]
        (self.out / _STATE / f"compared-{name}.parquet").write_bytes(content)

    def holds(self, record: ShardRecord) -> bool:
        """Whether the shard's files had their sizes when this run began. A copy may be cut off, or a file deleted."""
        return record.files is not None and record.files.items() <= self._sizes.items()

    @contextmanager
    def shard_files(self, record: ShardRecord) -> Iterator[ShardFiles]:
        with ExitStack() as copies:
            yield FORMATS[self.format](self.out, record, self._sizes, copies)

    def size(self, path: str) -> int:
        return self._sizes[path]

    def write(self, files: Iterable[ShardFile]) -> dict[str, int]:
        """Returns their sizes. Files of one kind are written side by side, and the kinds in turn."""

        def write(file: ShardFile) -> tuple[str, int]:
            with (self.out / file.path).writing(keep=False) as path:
                file.write(path)
                return file.path, path.stat().st_size

        with ThreadPoolExecutor(_AT_ONCE) as threads:
            kinds = groupby(files, lambda file: PurePosixPath(file.path).suffix)
            return dict(written for _, alike in kinds for written in threads.map(write, alike))

    def sweep(self, leftovers: Collection[str], live: Collection[str]) -> None:
        """Delete what `pack` wrote and the set no longer holds. Other files, such as a trainer's cache, stay."""
        strays = (name for name in self._sizes if SHARD_FILE.fullmatch(name) or _PARTIAL.fullmatch(name))
        gone = {name for name in (*leftovers, *strays) if name not in live}
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            # No list may outlast its videos, and no video its text.
            for suffix in (".jsonl", ".parquet", ".mp4", ""):
                gone -= (now := {name for name in gone if name.endswith(suffix)})
                list(threads.map(lambda name: (self.out / name).delete(), now))
