"""Compare candidates on their frames, each pair once: the set keeps what was found, for updates and other parts."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from cachetools import LRUCache

from clipmill.concurrency import gather
from clipmill.dataset.candidates import NEAREST
from clipmill.dataset.cutting import Cutter, NotCut
from clipmill.dataset.facts import docs_of
from clipmill.dataset.layout import PackedSet
from clipmill.dataset.record import COMPARISONS
from clipmill.labels.reading import Labels
from clipmill.progress import meter, warn
from clipmill.schema.result import Result
from clipmill.video.compare import Moments, compare, moments_of, outline_of
from clipmill.video.cut import SourceChanged

_T = TypeVar("_T")
_MOMENTS_KEPT, _PAIRS_A_CALL, _PAIRS_A_FILE = 256, 8, 10_000


class Comparer:
    """Makes the view `copies` of those that are found, each pair both ways round. `stamped` and `cropped` are 1 there
    if that is true of `one`, and -1 if of `other`.
    """

    def __init__(self, labels: Labels, packed: PackedSet, cutter: Cutter) -> None:
        self.scratch = scratch = labels.scratch
        self._labels, self._packed, self._cutter = labels, packed, cutter
        self._moments: LRUCache[int, asyncio.Task[Moments | None]] = LRUCache(_MOMENTS_KEPT)
        self._unsaved: list[tuple[Any, ...]] = []
        self._warned = False
        scratch.database.from_arrow(COMPARISONS.empty_table()).create("compared")
        for table in packed.comparisons():
            scratch.database.from_arrow(table).insert_into("compared")
        here = "one IN (SELECT footage FROM facts) AND other IN (SELECT footage FROM facts)"
        scratch.table("compared", f"SELECT DISTINCT * FROM compared WHERE {here}")
        scratch.view(
            "copies",
            """SELECT one, other, stamped, cropped FROM compared WHERE same
            UNION ALL SELECT other, one, -stamped, -cropped FROM compared WHERE same""",
        )

    async def thin_crowds(self) -> None:
        """In a crowd, a clip's candidates are those whose outlines are nearest. A clip is looked up only once."""
        proposed = "SELECT one FROM compared WHERE same IS NULL"
        self.scratch.table("newcomers", f"SELECT *, footage NOT IN ({proposed}) AS new FROM crowds")
        grown = "SELECT footage FROM newcomers WHERE look IN (SELECT look FROM newcomers WHERE new)"
        members = self.scratch.query(f"""
            SELECT look, footage, new, doc FROM {docs_of(self._labels, grown)} JOIN newcomers USING (footage)
            ORDER BY look, footage
        """)
        with meter("outlining") as progress:
            for _, crowd in groupby(members, itemgetter(0)):
                await self._propose(crowd, progress.update)
        self._save()
        pairs = "SELECT least(one, other), greatest(one, other) FROM compared WHERE same IS NULL"
        self.scratch.table("candidates", f"FROM candidates UNION {pairs}")

    async def _propose(self, crowd: Iterator[tuple[Any, ...]], advance: Callable[[], object]) -> None:
        import faiss

        seen = []

        async def outline(member: tuple[Any, ...]) -> None:
            _, footage, new, doc = member
            if (found := await self._read(doc, outline_of)) is not None:
                seen.append((footage, new, found))
            advance()

        await self._each(crowd, outline)
        if len(seen) > 1:
            clips, new, outlines = map(np.array, zip(*sorted(seen, key=itemgetter(0)), strict=True))
            _, nearest = await asyncio.to_thread(faiss.knn, outlines[new], outlines, min(NEAREST + 1, len(clips)))
            for one, others in zip(clips[new].tolist(), clips[nearest].tolist(), strict=True):
                self._unsaved += [(one, other, None, 0, 0) for other in others if other != one]

    def propose(self, pairs: Iterable[tuple[int, int]]) -> None:
        self.scratch.store("proposed", map(sorted, pairs), one=int, other=int)
        self.scratch.table("candidates", "FROM candidates UNION SELECT one, other FROM proposed")

    async def compare(self, pairs: str) -> bool:
        """Those of a query's `one` and `other` that have not been compared. Returns whether there were any."""
        # The moments come from the clip with the lower frame rate.
        first = "(round(a.frames / a.seconds), one) < (round(b.frames / b.seconds), other)"
        self.scratch.table(
            "due",
            f"""SELECT one, other, if({first}, one, other) AS part, if({first}, other, one) AS whole
            FROM ({pairs}) ANTI JOIN (FROM compared WHERE same IS NOT NULL) USING (one, other)
            JOIN facts a ON a.footage = one JOIN facts b ON b.footage = other""",
        )
        if not (count := self.scratch.one("SELECT count(*) FROM due")[0]):
            return False
        docs = docs_of(self._labels, "SELECT one FROM due UNION SELECT other FROM due")
        # In this order, clips that need the same moments mostly follow each other.
        rows = self.scratch.query(f"""
            SELECT whole, a.doc, part, b.doc FROM (SELECT *, min(part) OVER (PARTITION BY whole) AS turn FROM due)
            JOIN {docs} a ON a.footage = whole JOIN {docs} b ON b.footage = part ORDER BY turn, whole, part
        """)
        with meter("comparing", count) as progress:

            async def compare_some(some: list[tuple[Any, ...]]) -> None:
                await self._compare(some)
                progress.update(len(some))

            await self._each(_calls(rows), compare_some)
        self._save()
        # A pair that could not be read counts as no copy, until the next run.
        unread = "due ANTI JOIN (FROM compared WHERE same IS NOT NULL) USING (one, other)"
        self.scratch.database.execute(f"INSERT INTO compared SELECT one, other, false, 0, 0 FROM {unread}")
        return True

    async def _compare(self, rows: list[tuple[Any, ...]]) -> None:
        whole, doc = rows[0][:2]
        for *_, part, its_doc in rows:
            if self._moments.get(part) is None:  # unlike `in`, this counts as a use
                self._moments[part] = asyncio.create_task(self._read(its_doc, moments_of))
        taken = zip(rows, await asyncio.gather(*(self._moments[row[2]] for row in rows)), strict=True)
        parts = {row[2]: moments for row, moments in taken if moments is not None}
        if parts and (found := await self._read(doc, partial(compare, [*parts.values()]))):
            for part, copy in zip(parts, found, strict=True):
                flaws = [flaw if part < whole else -flaw for flaw in copy or (0, 0)]
                self._unsaved.append((*sorted((part, whole)), copy is not None, *flaws))
        if len(self._unsaved) >= _PAIRS_A_FILE:
            self._save()

    async def _read(self, doc: str, work: Callable[[Result, Any], _T | SourceChanged]) -> _T | None:
        result = Result.model_validate_json(doc)
        if not isinstance(found := await self._cutter.read(result, partial(work, result)), NotCut):
            return found
        if not self._warned:
            self._warned = True
            warn(f"some clips cannot be compared with their look-alikes, first {result.url}: {found.message}")
        return None

    async def _each(self, items: Iterator[_T], work: Callable[[_T], Awaitable[None]]) -> None:
        async def take() -> None:
            for item in items:
                await work(item)

        await gather(take() for _ in range(self._cutter.at_once))

    def _save(self) -> None:
        if self._unsaved:
            table = pa.table([*zip(*sorted(self._unsaved, key=itemgetter(0, 1)), strict=True)], schema=COMPARISONS)
            self._packed.add_comparisons(table)
            self.scratch.database.from_arrow(table).insert_into("compared")
            self._unsaved = []


def _calls(rows: Iterator[tuple[Any, ...]]) -> Iterator[list[tuple[Any, ...]]]:
    for _, alike in groupby(rows, itemgetter(0)):
        while some := [*islice(alike, _PAIRS_A_CALL)]:
            yield some
