"""Which clip goes into which shard. The same labels and options give the same plan, on every machine."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import reduce
from itertools import islice
from operator import xor
from urllib.parse import unquote

import numpy as np

from clipmill.dataset.duplicates import distances, keepers
from clipmill.dataset.layout import TRAIN, VALIDATION, SetFormat, Shard
from clipmill.dataset.rows import VERSION, Row
from clipmill.errors import ConfigError
from clipmill.labels.reading import Labels
from clipmill.labels.typed import transformed
from clipmill.progress import warn
from clipmill.schema.result import Result
from clipmill.scratch import identifier, literal
from clipmill.storage.source import FILE_URL, origin
from clipmill.video.cut import Encoding
from clipmill.video.image.perceptual_hash import BITS

_DRAWS = 2**56
_PLAIN_URL = r"([a-z][a-z0-9]*://|/)?(\w[^/%#]*/)*\w[^/%#]*\w"  # one that `_source` would leave as it is
# Sorting all the results at once would hold up the first shard, and fill TMPDIR.
_MOST_SCANS, _FEWEST_A_SCAN = 64, 20_000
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

    def __init__(self, labels: Labels, options: Options) -> None:
        self._labels, self._options, self._scratch = labels, options, (scratch := labels.scratch)
        self._read()
        self._check(count := labels.tally.chosen)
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
        [digest] = self._scratch.one("SELECT bit_xor(digest) FROM facts")  # so their order does not count
        return {"schema_version": VERSION, "labels": f"{digest:016x}", **options.pop("encoding"), **options}

    def long_digest(self) -> str:
        """The slower digest of the labels that the first sets hold."""
        results = (each.to_json() for each in self._labels.outcomes("SELECT doc FROM labels"))
        return f"{reduce(xor, (int.from_bytes(hashlib.sha256(each).digest()[:16]) for each in results)):032x}"

    def clips(self, shards: range) -> Iterator[tuple[Shard, list[Result]]]:
        """Of the shards at these places in `self.shards`. A source's clips are together, and in time order."""
        first, stop = (sum(shard.clips for shard in self.shards[:place]) for place in (shards.start, shards.stop))
        turn = "row_number() OVER (ORDER BY draw, source, start_frame, job_id) - 1 AS turn"
        self._scratch.append("turns", f"SELECT position, {turn} FROM {_KEPT}")
        step = max(_FEWEST_A_SCAN, (stop - first) // _MOST_SCANS)
        some = "(FROM turns WHERE turn >= {} AND turn < {})".format
        values = (
            row
            for start in range(first, stop, step)
            for row in self._scratch.query(
                f"SELECT doc FROM labels JOIN {some(start, min(start + step, stop))} USING (position) ORDER BY turn"
            )
        )
        for shard in self.shards[shards.start : shards.stop]:
            yield shard, [Result.model_validate_json(value) for (value,) in islice(values, shard.clips)]

    def duplicates(self) -> Iterator[Row]:
        pairs = self._scratch.query("""
            SELECT one.job_id, other.job_id, distance FROM duplicates
            JOIN clips one ON one.position = dropped JOIN clips other ON other.position = kept ORDER BY 2, 1
        """)
        return ({"job_id": dropped, "kept": kept, "distance": distance} for dropped, kept, distance in pairs)

    def _read(self) -> None:
        """Makes the view `clips`, which is all that the plan needs of each row."""
        scratch, task, key = self._scratch, self._options.text or "caption", self._options.split_by
        seen = {"video": {"width": "BIGINT", "height": "BIGINT"}, "measurements": {"hash": "VARCHAR"}}
        answer = f"typed.{identifier(task)}::VARCHAR"
        any_text = "list_sum([(kind = 'VARCHAR')::INT FOR kind IN json_type(doc, '$.*')]) > 2"  # beside job_id and url
        grouping = f"nullif(fields(doc -> 'metadata')[{literal(key)}]::VARCHAR, '\"\"')" if key else "NULL::VARCHAR"
        hashed = f"nullif(regexp_extract(typed.details.measurements.hash, '^[0-9a-f]{{{BITS // 4}}}$'), '')"
        facts = f"""
            SELECT position, job_id, url, start_frame, end_frame + 1 - start_frame AS frames, {grouping} AS grouping,
                coalesce(typed.details.video.width * typed.details.video.height, 0) AS pixels,
                {hashed if self._options.drop_duplicates else "NULL"} AS hash,
                md5_number_lower(doc || if(ends_with(doc, chr(10)), '', chr(10))) AS digest,
                CASE WHEN starts_with({answer}, '"') THEN {answer} <> '""'
                    ELSE {"false" if self._options.text else any_text} END AS has_text
            FROM {transformed("labels", {task: "JSON", "details": seen})}
        """
        scratch.append("facts", facts)
        odd = f"SELECT DISTINCT url FROM facts WHERE url ILIKE 'file:%' OR NOT regexp_full_match(url, '{_PLAIN_URL}')"
        scratch.store("sources", ((url, _source(url)) for (url,) in scratch.query(odd)), url=str, name=str)
        values = scratch.query("SELECT DISTINCT grouping FROM facts WHERE grouping IS NOT NULL")
        scratch.store("groups", ((value, str(json.loads(value))) for (value,) in values), grouping=str, name=str)
        scratch.view("clips", """
            SELECT facts.*, coalesce(sources.name, url) AS source,
                ('0x' || right(sha256(coalesce(groups.name, source)), 14))::BIGINT AS draw
            FROM facts LEFT JOIN sources USING (url) LEFT JOIN groups USING (grouping)
        """)  # fmt: skip

    def _check(self, count: int) -> None:
        [without_text] = self._scratch.one("SELECT count(*) FROM facts WHERE NOT has_text")
        if self._options.text and without_text == count:
            raise ConfigError(f"--text: no result has a text under {self._options.text!r}; name a task that gives text")
        if without_text:
            warn(f"clips whose text is empty, since they have no such answer: {without_text:,}")
        if key := self._options.split_by:
            first = "SELECT min(position) FROM facts WHERE grouping IS NULL"
            keys = f"SELECT job_id, json_keys(doc, 'metadata') FROM labels WHERE position = ({first})"
            for job_id, there in self._scratch.query(keys):
                raise ConfigError(
                    f"--split-by: the job {job_id!r} has no {key!r} in its metadata "
                    f"(keys: {', '.join(there or ()) or 'none'}); name a key that every job has"
                )
            divided = "SELECT source FROM clips GROUP BY source HAVING min(draw) < max(draw) LIMIT 1"
            for (source,) in self._scratch.query(divided):
                raise ConfigError(f"--split-by: the clips of {source} differ in {key!r}; name a key that they share")

    def _warn_of_repeats(self) -> None:
        """A clip gets another default id when it is submitted with other tasks, or with its range in another unit."""
        repeats = self._scratch.query(f"""
            SELECT sum(count(*) - 1) OVER (), min(job_id), max(job_id) FROM {_KEPT}
            WHERE hash(source, start_frame, frames) IN (
                SELECT hash(source, start_frame, frames) AS h FROM clips GROUP BY h HAVING count(*) > 1
            )
            GROUP BY source, start_frame, frames HAVING count(*) > 1 ORDER BY 2 LIMIT 1
        """)
        for count, one, other in repeats:
            warn(
                f"clips that hold the very frames of another: {count:,}, such as the jobs {one!r} and {other!r}. "
                "All are packed; --drop-duplicates keeps one of each"
            )

    def _find_duplicates(self) -> Iterator[tuple[int, int, int]]:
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
