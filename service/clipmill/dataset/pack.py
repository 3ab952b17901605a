"""Plan the shards, bring this part's up to date, and finish the set once all parts' shards are."""

import asyncio
import errno
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from clipmill.dataset.candidates import define_candidates
from clipmill.dataset.comparing import Comparer
from clipmill.dataset.copies import Original, drop_copies, drop_leaks
from clipmill.dataset.cutting import Cutter, NotCut
from clipmill.dataset.layout import PackedSet
from clipmill.dataset.lists import BeingWritten, finish
from clipmill.dataset.options import Options
from clipmill.dataset.plan import Plan
from clipmill.dataset.record import DUPLICATE, PACKED, UNFINISHED, Shard, ShardRecord
from clipmill.dataset.sides import keep_copies_together
from clipmill.dataset.update import RESUMED, ShardUpdater, changes_in
from clipmill.errors import ClipmillError, ConfigError
from clipmill.labels.reading import Labels
from clipmill.progress import meter
from clipmill.schema.result import Result
from clipmill.settings import Settings
from clipmill.storage.output import locate


class Part(NamedTuple):
    number: int = 0  # from 0
    total: int = 1

    def of(self, shards: int) -> range:
        """In turn, so that the parts also share the new shards of an update, which come last."""
        return range(self.number, shards, self.total)


@dataclass(frozen=True)
class Changes:
    """In clips, for the whole set."""

    held: int
    added: int
    relabelled: int
    recut: int
    removed: int
    retried: int

    def __str__(self) -> str:
        recut = f" ({self.recut:,} to cut again)" if self.recut else ""
        retried = f"; {self.retried:,} failed before" if self.retried else ""
        rewritten = self.relabelled + self.recut
        return f"{self.added:,} to add, {rewritten:,} to rewrite{recut}, {self.removed:,} to remove{retried}"


@dataclass(frozen=True)
class Packed:
    clips: int  # of this part
    resumed: int  # of those, in shards that stayed as they were
    duplicates: int  # of the set if it is finished, else of this part; as are the next
    failed: Counter[str]
    shards_left: int  # to other parts


class _Standing(NamedTuple):
    """What is kept of each record."""

    digest: str | None
    at_rest: bool  # whether there is nothing to do, while the digest is the plan's
    counts: Counter[str]


class Packing:
    """A plan that may be written to `out`, `without` these jobs. Only `run` writes. Raises ConfigError."""

    def __init__(
        self, labels: Labels, out: str, options: Options, settings: Settings, *, update: bool, without: Collection[str]
    ) -> None:
        self._labels, self._options, self._settings = labels, options, settings
        self._set = PackedSet(locate(out, settings.sources), options.format)
        self._standings: dict[Shard, _Standing] = {}
        records = map(self._noted, self._set.records(self._set.recorded()))
        self._plan = Plan(labels, options, records, update=update, without=without)
        self._set.check(self._plan.description, self._plan.long_digest, update=update)
        compares = options.drop_duplicates or options.validation
        self._look_alikes = bool(compares) and define_candidates(labels, required=options.drop_duplicates)

    def _outdated(self) -> list[int]:
        return [
            place
            for place, (shard, _, digest) in enumerate(self._plan.shards)
            if shard not in self._standings or self._standings[shard].digest != digest
        ]

    def _noted(self, record: ShardRecord) -> ShardRecord:
        at_rest = record.settled and self._set.holds(record)
        self._standings[record.shard] = _Standing(record.digest, at_rest, record.counts())
        return record

    def changes(self) -> Changes:
        plan, found = self._plan, Counter[str]()
        for planned, clips in plan.clips([at for at in self._outdated() if plan.shards[at].shard in self._standings]):
            found += changes_in(self._set.record(planned.shard), clips, self._options, plan.timed)
        codes, removed = plan.arrivals(), plan.departures()
        added, staying, _ = codes.pop("", 0) + codes.pop(UNFINISHED, 0), codes.pop(PACKED, 0), codes.pop(DUPLICATE, 0)
        return Changes(staying + removed, added, found["relabelled"], found["recut"], removed, codes.total())

    def run(self, part: Part, estimate: Callable[[str], str] | None = None) -> Packed:
        """`estimate` gives the card a text about the set's clips, whose job ids are in the table that it is told of."""
        plan = self._plan
        self._set.claim(plan.description)
        counts = asyncio.run(self._update(part))
        others = set(self._outdated()).difference(part.of(len(plan.shards)))
        # Each part looks only after its own last shard, so the one that ends last sees them all.
        awaited = {plan.shards[place].shard: plan.shards[place].digest for place in others}
        written = self._set.records([shard for shard in self._set.recorded() if shard in awaited])
        left = len(awaited) - sum(record.digest == awaited[record.shard] for record in written)
        clips, resumed = counts.pop(PACKED, 0), counts.pop(RESUMED, 0)

        def estimated(left_out: Iterable[str]) -> str:
            if estimate is None:
                return ""
            self._labels.scratch.store("left_out", zip(left_out), job_id=str)
            lost = "(SELECT job_id, count(*) AS lost FROM left_out GROUP BY job_id) USING (job_id)"
            some_packed = f"SELECT job_id FROM facts LEFT JOIN {lost} WHERE coalesce(lost, 0) < len(event_ids)"
            self._labels.scratch.view("in_set", some_packed)
            return estimate("in_set")

        if not left:
            try:
                counts = finish(self._set, [planned.shard for planned in plan.shards], self._options, estimated)
            except BeingWritten:
                left = 1
        return Packed(clips, resumed, counts.pop(DUPLICATE, 0), counts, left)

    async def _update(self, part: Part) -> Counter[str]:
        plan, counts, due = self._plan, Counter[str](), list[int]()
        async with AsyncExitStack() as pools:
            cutter = Cutter(self._settings, pools)
            originals = await self._settle_copies(part, cutter) if self._look_alikes else {}
            judged = plan.shards_that_differ((copy, original.kept) for copy, original in originals.items())
            mine, outdated = part.of(len(plan.shards)), set(self._outdated())
            for place in mine:
                shard = plan.shards[place].shard
                if place in outdated or shard in judged or not (standing := self._standings[shard]).at_rest:
                    due.append(place)
                else:
                    counts += standing.counts + Counter({RESUMED: standing.counts[PACKED]})
            with meter("packing", sum(plan.shards[place].clips for place in due)) as progress:
                updater = ShardUpdater(self._set, self._options, plan.timed, cutter, originals, progress.update)
                await updater.run(plan.clips(due), {*self._standings})
        return counts + updater.counts

    async def _settle_copies(self, part: Part, cutter: Cutter) -> dict[str, Original]:
        """It may move videos to the other side, and so change the plan. Returns the copies that are left out."""
        plan, options, comparer = self._plan, self._options, Comparer(self._labels, self._set, cutter)
        # With --events, the lengths are not those of the clips that are compared.
        lengths = None if options.events else options.encoding.frames
        trial = replace(options.encoding, preset="ultrafast", frames=lengths)

        async def can_be_cut(result: Result) -> bool:
            return not isinstance(await cutter.cut(result, trial), NotCut)

        await comparer.thin_crowds()
        if options.validation and await keep_copies_together(comparer):
            plan.assign()
        if options.drop_duplicates:
            return await drop_copies(self._labels, comparer, plan.footage(part.of(len(plan.shards))), can_be_cut)
        return await drop_leaks(self._labels, can_be_cut)


def refuse_mass_removal(changes: Changes, out: str) -> None:
    if 2 * changes.removed > changes.held:
        raise ConfigError(
            f"this would remove {changes.removed:,} of the {changes.held:,} clips in {out}; "
            "check the labels and the filters, or give --force"
        )


@contextmanager
def room_errors() -> Iterator[None]:
    """The set's own files name themselves when they cannot be written. This is for all that is temporary."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise ClipmillError(
            f"cannot keep a shard in {tempfile.gettempdir()} ({error.strerror}); point TMPDIR at a disk with more "
            "room, and run the same command again"
        ) from None
