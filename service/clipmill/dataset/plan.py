"""Which clip goes into which shard. The same labels and options give the same plan, on every machine."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any
from urllib.parse import unquote

import numpy as np

from clipmill.dataset.duplicates import distances, keepers
from clipmill.dataset.layout import TRAIN, VALIDATION, SetFormat, Shard
from clipmill.dataset.rows import VERSION, Row, text_of
from clipmill.errors import ConfigError
from clipmill.progress import warn
from clipmill.schema.result import Result
from clipmill.scratch import Scratch
from clipmill.storage.source import FILE_URL, origin
from clipmill.video.cut import Encoding, hash_of

_DRAWS = 2**56
_COLUMNS = {
    "job_id": str, "source": str, "draw": int, "start_frame": int, "pixels": int, "frames": int, "hash": str,
    "value": bytes,
}  # fmt: skip
_KEPT = "(FROM clips WHERE position NOT IN (SELECT dropped FROM duplicates))"


@dataclass(frozen=True)
class Options:
    format: SetFormat = SetFormat.WEBDATASET
    encoding: Encoding = field(default_factory=Encoding)
    shard_size: int = 1000
    validation: float = 0
    split_by: str | None = None  # a key of the metadata
    drop_duplicates: bool = False
    text: str | None = None  # a task


class Plan:
    """Each source draws a number from its name. The lowest go to validation, and the order mixes the sources."""

    def __init__(self, results: Iterable[Result], options: Options, scratch: Scratch) -> None:
        self._options, self._scratch = options, scratch
        self._digest = self._without_text = 0
        count = scratch.store("clips", map(self._stored, results), **_COLUMNS)
        self._check(count)
        found = self._find_duplicates() if options.drop_duplicates else ()
        self.dropped = scratch.store("duplicates", found, dropped=int, kept=int, distance=int)
        self._warn_of_repeats()
        held_out = self._held_out() if options.validation else 0
        self.shards = [
            Shard(split, start // options.shard_size, min(options.shard_size, clips - start))
            for split, clips in ((VALIDATION, held_out), (TRAIN, count - self.dropped - held_out))
            for start in range(0, clips, options.shard_size)
        ]

    @property
    def description(self) -> Row:
        """Equal only for runs that write the same shards."""
        options = json.loads(json.dumps(asdict(self._options), default=str))
        return {"schema_version": VERSION, "labels": f"{self._digest:032x}", **options.pop("encoding"), **options}

    def clips(self, shards: range) -> Iterator[tuple[Shard, list[Result]]]:
        """Of the shards at these places in `self.shards`. A source's clips are together, and in time order."""
        first, stop = (sum(shard.clips for shard in self.shards[:place]) for place in (shards.start, shards.stop))
        values = self._scratch.query(f"""
            SELECT value FROM clips JOIN (
                SELECT position, row_number() OVER (ORDER BY draw, source, start_frame, job_id) AS place FROM {_KEPT}
            ) USING (position) WHERE place > {first} AND place <= {stop} ORDER BY place
        """)
        for shard in self.shards[shards.start : shards.stop]:
            yield shard, [Result.model_validate_json(value) for (value,) in islice(values, shard.clips)]

    def duplicates(self) -> Iterator[Row]:
        pairs = self._scratch.query("""
            SELECT one.job_id, other.job_id, distance FROM duplicates
            JOIN clips one ON one.position = dropped JOIN clips other ON other.position = kept ORDER BY 2, 1
        """)
        return ({"job_id": dropped, "kept": kept, "distance": distance} for dropped, kept, distance in pairs)

    def _stored(self, result: Result) -> tuple[Any, ...]:
        value, video, source = result.to_json(), result.details.video, _source(result.url)
        self._digest ^= int.from_bytes(hashlib.sha256(value).digest()[:16])  # so their order does not count
        self._without_text += not text_of(result, self._options.text)
        draw = int.from_bytes(hashlib.sha256(self._group(result, source).encode()).digest()) % _DRAWS
        pixels, frames = video.width * video.height if video else 0, result.end_frame + 1 - result.start_frame
        hashed = hash_of(result) if self._options.drop_duplicates else None
        return result.job_id, source, draw, result.start_frame, pixels, frames, hashed, value

    def _group(self, result: Result, source: str) -> str:
        if (key := self._options.split_by) is None:
            return source
        if (value := (result.metadata or {}).get(key)) in (None, ""):
            there = ", ".join(result.metadata or ()) or "none"
            raise ConfigError(
                f"--split-by: the job {result.job_id!r} has no {key!r} in its metadata (keys: {there}); "
                "name a key that every job has"
            )
        return str(value)

    def _check(self, count: int) -> None:
        if self._options.text and self._without_text == count:
            raise ConfigError(f"--text: no result has a text under {self._options.text!r}; name a task that gives text")
        if self._without_text:
            warn(f"clips whose text is empty, since they have no such answer: {self._without_text:,}")
        if key := self._options.split_by:
            divided = "SELECT source FROM clips GROUP BY source HAVING min(draw) < max(draw) LIMIT 1"
            for (source,) in self._scratch.query(divided):
                raise ConfigError(f"--split-by: the clips of {source} differ in {key!r}; name a key that they share")

    def _warn_of_repeats(self) -> None:
        """A clip gets another default id when it is submitted with other tasks, or with its range in another unit."""
        repeats = self._scratch.query(f"""
            SELECT sum(count(*) - 1) OVER (), min(job_id), max(job_id) FROM {_KEPT}
            GROUP BY source, start_frame, frames HAVING count(*) > 1 ORDER BY 2 LIMIT 1
        """)
        for count, one, other in repeats:
            warn(
                f"clips that hold the very frames of another: {count:,}, such as the jobs {one!r} and {other!r}. "
                "All are packed; --drop-duplicates keeps one of each"
            )

    def _find_duplicates(self) -> Iterable[tuple[int, int, int]]:
        """The clip with the most pixels stays, and of those the longest."""
        places, packed = [], bytearray()
        best_first = "SELECT position, hash FROM clips ORDER BY pixels DESC, frames DESC, job_id"
        unhashed = 0
        for position, hashed in self._scratch.query(best_first):
            if hashed is None:
                unhashed += 1
            else:
                places.append(position)
                packed += bytes.fromhex(hashed)
        if not places:
            raise ConfigError("--drop-duplicates: no result has details.measurements.hash; label the clips again")
        if unhashed:
            warn(f"clips that stay unchecked for duplicates, since their results have no hash: {unhashed:,}")
        positions, hashes = np.array(places), np.frombuffer(packed, np.uint64).reshape(len(places), -1)
        keeper = keepers(hashes)
        dropped = np.flatnonzero(keeper != np.arange(len(keeper)))
        columns = positions[dropped], positions[keeper[dropped]], distances(hashes[dropped], hashes[keeper[dropped]])
        return zip(*(column.tolist() for column in columns), strict=True)

    def _held_out(self) -> int:
        """How many clips go to validation. Each side gets a source at least."""
        [(lowest, highest)] = self._scratch.query(f"SELECT min(draw), max(draw) FROM {_KEPT}")
        if lowest == highest:
            raise ConfigError("--validation needs two source videos, since none may be on both sides; there is one")
        limit = min(max(round(self._options.validation * _DRAWS), lowest + 1), highest)
        [(count,)] = self._scratch.query(f"SELECT count(*) FROM {_KEPT} WHERE draw < {limit}")
        return int(count)


def _source(url: str) -> str:
    """One name for the ways to write a file's address."""
    if origin(url):
        return unquote(url.strip().partition("#")[0] if url.lstrip().lower().startswith("http") else url)
    local = FILE_URL.fullmatch(url)
    return os.path.normpath(unquote(local[2]) if local else url)
