"""Which source videos are held out for validation. The table `sides` has each `draw`, and whether it is `held`.

A `firm` one cannot move, as when the set already has a clip of it.
"""

from clipmill.dataset.comparing import Comparer
from clipmill.dataset.facts import DRAWS
from clipmill.dataset.options import Options
from clipmill.dataset.record import TRAIN, VALIDATION
from clipmill.errors import ConfigError
from clipmill.progress import warn
from clipmill.scratch import Scratch


def define_sides(scratch: Scratch, options: Options, *, may_shrink: bool) -> None:
    """The lowest draws go to validation, and each side gets one at least. What has a side keeps it."""
    scratch.append("drawn", "SELECT footage, job_id, url, draw FROM clips")
    low, high = scratch.one("SELECT coalesce(min(draw), 0), coalesce(max(draw), 0) FROM drawn")
    if low == high and not may_shrink:
        raise ConfigError("--validation needs two source videos, since none may be on both sides; there is one")
    for key in ("url", "job_id"):
        sides = f"bool_or(split = '{VALIDATION}') AS held, bool_or(split = '{TRAIN}') AS trained"
        found = f"drawn JOIN (SELECT DISTINCT {key}, split FROM stored) USING ({key})"
        scratch.table(f"by_{key}", f"SELECT draw, {sides} FROM {found} GROUP BY draw")
    divided = "SELECT url FROM drawn JOIN by_url USING (draw) WHERE held AND trained LIMIT 1"
    for (url,) in scratch.query(divided) if options.split_by else ():
        raise ConfigError(
            f"--split-by now groups {url} with a video of the other split; leave one out, or pack a new set"
        )
    drawn_low = f"draw < {round(options.validation * DRAWS)}"
    if low < high:
        drawn_low = f"({drawn_low} OR draw = {low}) AND draw <> {high}"
    scratch.table(
        "sides",
        f"""SELECT draw, coalesce(by_url.held, by_job_id.held, {drawn_low}) AS held,
            coalesce(by_url.held, by_job_id.held) IS NOT NULL AS firm
        FROM (SELECT DISTINCT draw FROM drawn) LEFT JOIN by_url USING (draw) LEFT JOIN by_job_id USING (draw)""",
    )


def across(pairs: str) -> str:
    """Those of a table's pairs of footage that lie on both sides."""
    return f"SELECT pair.* FROM {_with_sides(pairs)} WHERE a.held <> b.held"


def _with_sides(pairs: str) -> str:
    sided = "(SELECT footage, sides.* FROM drawn JOIN sides USING (draw))"
    return f"{pairs} pair JOIN {sided} a ON a.footage = one JOIN {sided} b ON b.footage = other"


async def keep_copies_together(comparer: Comparer) -> bool:
    """Videos that share footage go to train, unless one is already in validation. Returns whether any moved.

    So only clips of validation are compared, and a logo that opens thousands of videos cannot draw them all there.
    """
    scratch = comparer.scratch
    moved = await _spread(comparer, held=True) | await _spread(comparer, held=False)
    if moved and not scratch.one("SELECT bool_or(held) FROM sides")[0]:
        scratch.table("all_trained", "FROM sides")
        lowest = "draw = (SELECT min(draw) FROM sides) AND NOT firm"
        scratch.database.execute(f"UPDATE sides SET held = true, firm = true WHERE {lowest}")
        await _spread(comparer, held=True)
        if scratch.one("SELECT bool_and(held) FROM sides")[0]:
            scratch.table("sides", "FROM all_trained")
            warn("validation stays empty, since all the videos share footage")
    return moved


async def _spread(comparer: Comparer, *, held: bool) -> bool:
    """Draw to one side all that can move and has a copy there. It ends with every pair across the split compared."""
    scratch, moved = comparer.scratch, False
    draws = "{0}.held AND {0}.firm AND NOT {1}.firm" if held else "NOT {0}.held AND {1}.held AND NOT {1}.firm"
    either_way = f"{draws.format('a', 'b')} OR {draws.format('b', 'a')}"
    while True:
        await comparer.compare(
            f"SELECT pair.* FROM {_with_sides('candidates')} WHERE a.draw <> b.draw AND ({either_way})"
            if held
            else across("candidates")
        )
        following = f"SELECT b.draw FROM {_with_sides('copies')} WHERE {draws.format('a', 'b')}"
        update = f"UPDATE sides SET held = {held}, firm = {held} WHERE draw IN ({following})"
        if scratch.database.execute(update).fetchall() == [(0,)]:
            return moved
        moved = True
