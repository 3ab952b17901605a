"""Which clip goes into which shard.

A clip that has a shard stays in it. The others are put in order, and fill the shards whose numbers are free. So the
plan is the same however many of its shards are written: for a run that resumes, and for every `--part`.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import reduce
from itertools import count, islice
from operator import xor
from typing import Any, NamedTuple

from clipmill.dataset.facts import define_clips, timed_tasks
from clipmill.dataset.options import Options
from clipmill.dataset.record import PACKED, STATE_VERSION, TRAIN, VALIDATION, Shard, ShardRecord
from clipmill.dataset.rows import PlannedClip, Row
from clipmill.dataset.sides import define_sides
from clipmill.labels.reading import Labels
from clipmill.scratch import literal

# Sorting all the results at once would hold up the first shard, and fill TMPDIR.
_MOST_SCANS, _FEWEST_A_SCAN = 64, 20_000
_ORDER = "draw, source, start_frame, job_id, event_id"  # mixes the sources, and keeps each one's clips together


class PlannedShard(NamedTuple):
    shard: Shard
    clips: int
    digest: str


class Plan:
    def __init__(
        self,
        labels: Labels,
        options: Options,
        records: Iterable[ShardRecord] = (),
        *,
        update: bool = False,
        without: Collection[str] = (),
    ) -> None:
        self._labels, self._options, self._scratch = labels, options, labels.scratch
        define_clips(labels, options, without)
        self.timed = timed_tasks(labels.scratch)
        self._recorded: list[Shard] = []

        def stored() -> Iterator[tuple[Any, ...]]:
            for record in records:
                self._recorded.append(record.shard)
                yield from ((*record.shard, *member) for member in record.members())

        texts = dict.fromkeys(("job_id", "event_id", "url", "code", "kept"), str)
        self._scratch.store("stored", stored(), split=str, number=int, **texts)
        if options.validation:
            define_sides(self._scratch, options, may_shrink=update and bool(self._recorded))
        self.assign()

    @property
    def description(self) -> Row:
        """Equal only for runs that write the same set."""
        options = json.loads(json.dumps(asdict(self._options), default=str))
        [digest] = self._scratch.one("SELECT coalesce(bit_xor(digest), 0) FROM facts")  # so their order does not count
        return {"schema_version": STATE_VERSION, "labels": f"{digest:016x}", **options.pop("encoding"), **options}

    def long_digest(self) -> str:
        """The slower digest of the labels that version 1 holds."""
        results = (each.to_json() for each in self._labels.outcomes("SELECT doc FROM packable"))
        return f"{reduce(xor, (int.from_bytes(hashlib.sha256(each).digest()[:16]) for each in results), 0):032x}"

    def arrivals(self) -> Counter[str]:
        """The planned clips, by the code that they are recorded with. That of a new one is empty."""
        return Counter(dict(self._scratch.query("SELECT coalesce(code, ''), count(*) FROM members GROUP BY ALL")))

    def departures(self) -> int:
        gone = "stored ANTI JOIN members USING (job_id, event_id, split, number)"
        return int(self._scratch.one(f"SELECT count(*) FROM {gone} WHERE code = '{PACKED}'")[0])

    def clips(self, places: Sequence[int]) -> Iterator[tuple[PlannedShard, list[PlannedClip]]]:
        """Of the shards at these rising places in `self.shards`."""
        shards, task = [self.shards[place] for place in places], self._options.events
        step = max(_FEWEST_A_SCAN // self._options.shard_size, len(shards) // _MOST_SCANS, 1)
        for some in (shards[start : start + step] for start in range(0, len(shards), step)):
            rows = self._scratch.query(f"""
                SELECT job_id, event_id, event_place, digest::VARCHAR, doc
                FROM (SELECT position, doc FROM {self._labels.name}) JOIN {_members_of(some)} USING (position)
                ORDER BY split, number, {_ORDER}
            """)
            for planned in some:
                yield (
                    planned,
                    [
                        PlannedClip(job_id, event_id, (task, place) if task else None, *rest)
                        for job_id, event_id, place, *rest in islice(rows, planned.clips)
                    ],
                )

    def footage(self, places: Sequence[int]) -> str:
        """A query for that of these shards."""
        return f"SELECT footage FROM {_members_of([self.shards[place] for place in places])}"

    def shards_that_differ(self, kept: Iterable[tuple[str, str]]) -> set[Shard]:
        """Those whose records have other copies than these, each given by its job id and that of its original."""
        self._scratch.store("dropped", kept, job_id=str, original=str)
        differing = "members LEFT JOIN dropped USING (job_id) WHERE kept IS DISTINCT FROM original"
        return {Shard(*row) for row in self._scratch.query(f"SELECT DISTINCT split, number FROM {differing}")}

    def assign(self) -> None:
        """By the sides as they now are. Makes `shards`, and the view `members` of each clip with its shard and with
        what that shard's record says of it.
        """
        scratch, size, recorded = self._scratch, self._options.shard_size, self._recorded
        clips = f"(SELECT *, '{TRAIN}' AS split FROM clips)"
        if self._options.validation:
            clips = f"(SELECT *, if(held, '{VALIDATION}', '{TRAIN}') AS split FROM clips JOIN sides USING (draw))"
        most = range(scratch.one("SELECT coalesce(sum(len(event_ids)), 0) FROM facts")[0] // size + 1)
        free = (
            (split, turn, number)
            for split, taken in ((split, {n for s, n in recorded if s == split}) for split in (TRAIN, VALIDATION))
            for turn, number in zip(most, (number for number in count() if number not in taken), strict=False)
        )
        scratch.store("free", free, split=str, turn=int, free_number=int)
        made = "\n".join([self._options.text or "", *self.timed])
        placed = scratch.append(
            "placed",
            f"""SELECT position, job_id, event_id, event_place, draw, source, start_frame, footage, split, number,
                code, kept, xor(digest, md5_number_lower({literal(made)} || event_id)) AS digest
            FROM (SELECT *, unnest(event_ids) AS event_id, unnest(range(len(event_ids))) AS event_place FROM {clips})
            LEFT JOIN (
                SELECT job_id, event_id, split, number, code, kept FROM stored
                SEMI JOIN (SELECT job_id, event_id, split, min(number) AS number FROM stored GROUP BY ALL)
                    USING (job_id, event_id, split, number)
            ) USING (job_id, event_id, split)""",
        )
        turn = f"(row_number() OVER (PARTITION BY split ORDER BY {_ORDER}) - 1) // {size} AS turn"
        members = scratch.append(
            "assigned",
            f"""FROM {placed} WHERE number IS NOT NULL UNION ALL BY NAME
            SELECT new.* EXCLUDE (turn, number), free_number AS number
            FROM (SELECT *, {turn} FROM {placed} WHERE number IS NULL) new JOIN free USING (split, turn)""",
        )
        scratch.view("members", f"FROM {members}")
        sums = scratch.query("SELECT split, number, count(*), sum(digest::HUGEINT)::VARCHAR FROM members GROUP BY ALL")
        filled = {Shard(split, number): rest for split, number, *rest in sums}
        self.shards = [PlannedShard(shard, *filled.get(shard, (0, ""))) for shard in sorted({*recorded, *filled})]


def _members_of(shards: Sequence[PlannedShard]) -> str:
    names = literal(f"{split}{number}" for (split, number), _, _ in shards)
    return f"(FROM members WHERE split || number IN (SELECT unnest({names})))"
