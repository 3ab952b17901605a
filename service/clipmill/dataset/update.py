"""Bring a shard from what its record says to what the plan says. A first run, a resume and an update are all this."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from clipmill.concurrency import gather
from clipmill.dataset.copies import Original
from clipmill.dataset.cutting import Cutter, NotCut, Spool, spooling
from clipmill.dataset.formats import PackedClip, ShardFiles
from clipmill.dataset.layout import PackedSet
from clipmill.dataset.options import Options, SetFormat
from clipmill.dataset.plan import PlannedShard
from clipmill.dataset.record import DUPLICATE, RECORD_SCHEMA, UNFINISHED, Shard, ShardRecord, identity
from clipmill.dataset.rows import SCHEMA, PlannedClip, Row, relabelled, row_of
from clipmill.progress import warn
from clipmill.video.cut import WrongShape

RESUMED = "resumed"
_NAMES = SCHEMA.names


def row_now(clip: PlannedClip, stored: Row, options: Options) -> Row | None:
    """The row of a clip that is packed as `stored`, or None if it has to be cut again."""
    row = _row(stored)
    return row if stored["digest"] == clip.digest else relabelled(row, stored["offset"] or 0, clip, options)


def _row(stored: Row) -> Row:
    return {name: stored[name] for name in _NAMES}


def changes_in(record: ShardRecord, clips: Sequence[PlannedClip], options: Options, timed: list[str]) -> Counter[str]:
    """How many of the record's packed clips are to be `relabelled`, and how many `recut`."""
    stored = {identity(row): row for row in record.rows.to_pylist()}
    staying = ((clip, row) for clip in clips if (row := stored.get((clip.job_id, clip.event_id))))
    pairs = ((row_now(clip, row, options), _row(row)) for clip, row in staying)
    return Counter("relabelled" if now else "recut" for now, before in pairs if now != before or timed != record.timed)


class ShardUpdater:
    def __init__(
        self,
        packed: PackedSet,
        options: Options,
        timed: list[str],
        cutter: Cutter,
        originals: Mapping[str, Original],
        advance: Callable[[], object],
    ) -> None:
        self.counts: Counter[str] = Counter()  # clips by their code, and as RESUMED if their shard stayed as it was
        self._packed, self._options, self._timed, self._cutter = packed, options, timed, cutter
        self._originals, self._advance = originals, advance
        self._warned: set[str] = set()

    async def run(self, shards: Iterator[tuple[PlannedShard, list[PlannedClip]]], recorded: set[Shard]) -> None:
        async def take_shards() -> None:
            for planned, clips in shards:
                known = planned.shard in recorded
                old = await asyncio.to_thread(self._packed.record, planned.shard) if known else None
                await self._update(old, planned, clips)

        # The next shards keep the decoders busy while one waits for its last clip, or is uploaded.
        await gather(take_shards() for _ in range(2 + self._cutter.at_once // self._options.shard_size))

    async def _update(self, old: ShardRecord | None, planned: PlannedShard, clips: list[PlannedClip]) -> None:
        record = old or ShardRecord(planned.shard)
        stored = {identity(row): row for row in (*record.rows.to_pylist(), *record.left_out)}
        with self._packed.shard_files(record) as files, spooling() as spool:
            keys = record.rows["key"].to_pylist()
            videos = await asyncio.to_thread(lambda: {key: files.video(key) for key in keys})
            if lost := sum(video is None for video in videos.values()):
                warn(f"{planned.shard.name} was packed before, but clips of it are gone or cut off: {lost:,}")
            outcomes = await gather(
                self._outcome(clip, stored.get((clip.job_id, clip.event_id), {}), videos, spool) for clip in clips
            )
            kept = [(outcome, marks) for outcome, marks in outcomes if isinstance(outcome, PackedClip)]
            place = {"split": planned.shard.split, "shard": files.place}
            left_out = [outcome | marks for outcome, marks in outcomes if not isinstance(outcome, PackedClip)]
            new = ShardRecord(
                planned.shard,
                pa.Table.from_pylist([clip.row | place | marks for clip, marks in kept], RECORD_SCHEMA),
                left_out,
                digest=planned.digest,
                settled=all(row["code"] in (DUPLICATE, WrongShape.code) for row in left_out),
                timed=self._timed,
            )
            touched = await asyncio.to_thread(self._write, old, new, [clip for clip, _ in kept], files)
        self.counts += new.counts() + Counter({RESUMED: 0 if touched else len(kept)})

    async def _outcome(
        self, clip: PlannedClip, stored: Row, videos: Mapping[str, Callable[[], bytes] | None], spool: Spool
    ) -> tuple[PackedClip | Row, Row]:
        """The clip, or why it is left out; and what the record needs to know it again."""
        options, offset = self._options, stored.get("offset") or 0
        outcome: PackedClip | Row
        if original := self._originals.get(clip.job_id):
            outcome = _left_out(clip, code=DUPLICATE, **original._asdict())
        elif (video := videos.get(stored.get("key", ""))) and (row := row_now(clip, stored, options)):
            outcome = PackedClip(row, video, clip.subtitles(self._timed, row["seconds"], offset), _row(stored))
        elif stored.get("code") == WrongShape.code and stored["digest"] == clip.digest:
            outcome = _left_out(clip, code=stored["code"], message=stored["message"])
        elif isinstance(cut := await self._cutter.cut(clip.result, options.encoding, clip.event), NotCut):
            outcome = _left_out(clip, **cut._asdict())
            if cut.code not in self._warned:
                self._warned.add(cut.code)
                warn(f"{cut.code}, first for {clip.result.url}: {cut.message}")
        else:
            row, offset = row_of(clip, cut, options), cut.offset
            outcome = PackedClip(row, spool(cut.data.data), clip.subtitles(self._timed, row["seconds"], offset))
        self._advance()
        event: Row = {"event_id": clip.event_id, "offset": offset} if clip.event_id else {}
        return outcome, {"digest": clip.digest, **event}

    def _write(self, old: ShardRecord | None, new: ShardRecord, clips: list[PackedClip], files: ShardFiles) -> bool:
        """Returns whether any file had to be written. What has to be deleted waits until no list names it."""
        wanted = [*files.files(clips)] if clips else []
        stay = {file.path: self._packed.size(file.path) for file in wanted if file.same and files.is_whole(file.path)}
        changed = [file for file in wanted if file.path not in stay]
        former = {*(old.files or ()), *old.leftovers} if old else set()
        # A run that is killed below must leave a record that is true of the old files and of the new, and that names
        # all of them. A new shard needs none if its files can be known by their names.
        if changed and (old or self._packed.format is SetFormat.FOLDER):
            rows = new.rows.filter(pa.array([clip.before is not None for clip in clips], pa.bool_()))
            named = new.rows.select(["job_id", "event_id", "url"]).to_pylist()
            others = [row | {"code": UNFINISHED} for row, clip in zip(named, clips, strict=True) if not clip.before]
            leftovers = sorted(former.union(file.path for file in changed) - stay.keys())
            self._packed.store(ShardRecord(new.shard, rows, [*new.left_out, *others], stay, leftovers, timed=new.timed))
        sizes = dict(sorted((stay | self._packed.write(changed)).items()))
        new = replace(new, files=sizes, leftovers=sorted(former - sizes.keys()))
        if changed or new != old:
            self._packed.store(new)
        return bool(changed)


def _left_out(clip: PlannedClip, **why: object) -> Row:
    return {"job_id": clip.job_id, "url": clip.result.url, **why}
