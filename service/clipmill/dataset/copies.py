"""Choose which clips of the same footage stay. A copy gives way only to a clip that it was compared with."""

from collections.abc import Callable, Coroutine, Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from clipmill.concurrency import gather
from clipmill.dataset.comparing import Comparer
from clipmill.dataset.facts import docs_of
from clipmill.dataset.record import PACKED
from clipmill.dataset.sides import across
from clipmill.labels.reading import Labels
from clipmill.schema.result import Result
from clipmill.video.image.perceptual_hash import distance

# By how much a clip's score for an overlay, or its share of bars, must exceed a copy's to count.
_MORE_OVERLAY, _MORE_BARS = 0.3, 0.05
_TRIED_AT_ONCE = 1000


class Original(NamedTuple):
    """What a dropped copy gives way to."""

    kept: str  # its job id
    distance: int | None  # between their hashes


class _Rival(NamedTuple):
    job_id: str
    hash: str | None
    packed: bool
    copies: list[int]


CanBeCut = Callable[[Result], Coroutine[None, None, bool]]


async def drop_copies(labels: Labels, comparer: Comparer, clips: str, can_be_cut: CanBeCut) -> dict[str, Original]:
    """By job id, for the footage of this query and for all that copies join it to."""
    scratch, cuttable = labels.scratch, dict[int, bool]()
    while True:
        joined = f"{clips} UNION SELECT other FROM joined JOIN copies ON footage = one"
        scratch.table("reached", f"WITH RECURSIVE joined (footage) AS ({joined}) FROM joined")
        if await comparer.compare("FROM candidates WHERE one IN (FROM reached) OR other IN (FROM reached)"):
            continue
        rivals = _rivals(labels, "(FROM copies WHERE one IN (FROM reached))", packed_first=False)
        kept = await _settled(labels, rivals, cuttable, can_be_cut)
        # A clip with hundreds of copies met only some. Those that are left must meet each other.
        left = {(kept[one], kept[other]) for one, rival in rivals.items() for other in rival.copies}
        comparer.propose((one, other) for one, other in left if one < other)
        if not await comparer.compare("SELECT one, other FROM proposed"):
            return _originals(rivals, kept)


async def drop_leaks(labels: Labels, can_be_cut: CanBeCut) -> dict[str, Original]:
    """Of a clip and its copy whose videos have to stay on different sides, the one that came later."""
    rivals = _rivals(labels, f"({across('copies')})", packed_first=True)
    return _originals(rivals, await _settled(labels, rivals, {}, can_be_cut))


def _rivals(labels: Labels, copies: str, *, packed_first: bool) -> dict[int, _Rival]:
    """By their footage, from the best: with no overlay or bars, then the largest, then the longest."""
    rows = labels.scratch.query(f"""
        SELECT footage, job_id, hash, job_id IN (SELECT job_id FROM stored WHERE code = '{PACKED}') AS packed, others
        FROM facts JOIN (
            SELECT one AS footage, list(DISTINCT other) AS others, bool_or(cropped > 0) AS shows_less,
                bool_or(stamped > 0 OR stamped = 0 AND coalesce(a.overlay - b.overlay > {_MORE_OVERLAY}, false))
                    AS covered,
                bool_or(coalesce(a.bars - b.bars > {_MORE_BARS}, false)) AS barred
            FROM {copies} JOIN facts a ON a.footage = one JOIN facts b ON b.footage = other GROUP BY one
        ) USING (footage)
        ORDER BY {"packed DESC," * packed_first} covered, barred, pixels DESC, round(seconds, 1) DESC, shows_less,
            frames DESC, job_id
    """)
    return {footage: _Rival(*rest) for footage, *rest in rows}


async def _settled(
    labels: Labels, rivals: Mapping[int, _Rival], cuttable: dict[int, bool], can_be_cut: CanBeCut
) -> dict[int, int]:
    """As `_keepers`. Each clip that others give way to is tried first, and `cuttable` gets the outcome."""
    while True:
        kept = _keepers(rivals, [clip for clip, can in cuttable.items() if not can])
        relied_on = {keeper for clip, keeper in kept.items() if keeper != clip}
        if not (untried := [clip for clip in relied_on - cuttable.keys() if not rivals[clip].packed]):
            return kept
        labels.scratch.store("untried", zip(untried), footage=int)
        rows = labels.scratch.query(f"FROM {docs_of(labels, 'SELECT footage FROM untried')}")
        while some := dict(islice(rows, _TRIED_AT_ONCE)):
            outcomes = await gather(can_be_cut(Result.model_validate_json(doc)) for doc in some.values())
            cuttable.update(zip(some, outcomes, strict=True))


def _keepers(rivals: Mapping[int, _Rival], unfit: Iterable[int]) -> dict[int, int]:
    """For each clip, itself or the best of its copies that stays. So no chain of overlapping clips becomes one."""
    kept, passed_over = dict[int, int](), set(unfit)
    for clip, rival in rivals.items():
        if kept.setdefault(clip, clip) == clip and clip not in passed_over:
            for copy in rival.copies:
                kept.setdefault(copy, clip)
    return kept


def _originals(rivals: Mapping[int, _Rival], kept: Mapping[int, int]) -> dict[str, Original]:
    pairs = ((rivals[clip], rivals[keeper]) for clip, keeper in kept.items() if keeper != clip)
    return {
        copy.job_id: Original(its.job_id, distance(copy.hash, its.hash) if copy.hash and its.hash else None)
        for copy, its in pairs
    }
