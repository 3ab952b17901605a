"""Which clips may be copies of each other, by their hashes and their embeddings. Only their frames can tell."""

from collections.abc import Iterator

import numpy as np

from clipmill.dataset.near_hashes import keepers
from clipmill.errors import ConfigError
from clipmill.labels.neighbours import near_pairs
from clipmill.labels.reading import Labels
from clipmill.progress import warn
from clipmill.scratch import Scratch
from clipmill.video.compare import LEAST_LENGTH

NEAREST = 8
"""A clip is compared with so many others of each kind, since thousands of takes from one camera all look alike."""
_LEAST_SIMILARITY = 0.75  # a stamp can bring a copy's under that of other footage


def define_candidates(labels: Labels, *, required: bool) -> bool:
    """Makes two tables of the clips' `footage`, and returns whether they hold anything.

    `candidates` has pairs, as `one` and the higher `other`. `crowds` has each `look` that too many hashes share for
    all their pairs to be compared.
    """
    scratch, vectors = labels.scratch, labels.vectors()
    embedded = () if vectors is None else vectors.positions.tolist()
    scratch.store("embedded", zip(embedded), clip=int)
    if required:
        _check(scratch)
    one, other = ((), ()) if vectors is None else near_pairs(vectors, NEAREST, _LEAST_SIMILARITY)[:2]
    scratch.store("neighbours", zip(map(int, one), map(int, other), strict=True), one=int, other=int)
    scratch.store("alike", _alike(scratch), clip=int, look=int)
    scratch.table("looks", f"SELECT clip, look, count(*) OVER (PARTITION BY look) > {NEAREST + 1} AS crowd FROM alike")
    scratch.table("crowds", "SELECT footage, look FROM facts JOIN looks ON position = clip WHERE crowd")
    scratch.table(
        "candidates",
        f"""SELECT DISTINCT least(a.footage, b.footage) AS one, greatest(a.footage, b.footage) AS other FROM (
            SELECT one, other FROM neighbours
            UNION ALL SELECT a.clip, b.clip FROM looks a JOIN (FROM looks WHERE NOT crowd) b USING (look)
        ) JOIN facts a ON a.position = one JOIN facts b ON b.position = other
        WHERE one <> other AND coalesce(
            least(a.seconds, b.seconds) >= {LEAST_LENGTH} * greatest(a.seconds, b.seconds), true
        )""",
    )
    return bool(scratch.one("SELECT EXISTS (FROM candidates) OR EXISTS (FROM crowds)")[0])


def _check(scratch: Scratch) -> None:
    clips, unchecked, embedded = scratch.one("""
        SELECT count(*), count(*) FILTER (hash IS NULL AND clip IS NULL), count(clip)
        FROM facts LEFT JOIN embedded ON facts.position = clip
    """)
    if unchecked and unchecked == clips:
        raise ConfigError("--drop-duplicates: no result has details.measurements.hash; label the clips again")
    if unchecked:
        warn(f"clips that stay unchecked for duplicates, since their results have no hash: {unchecked:,}")
    if embedded and (hashed := clips - unchecked - embedded):
        warn(f"clips whose copies are looked for only by their hash, since they have no embedding: {hashed:,}")


def _alike(scratch: Scratch) -> Iterator[tuple[int, int]]:
    """Each clip whose hash is near another's, with the first of its group."""
    places, packed = [], bytearray()
    largest_first = "SELECT position, hash FROM facts WHERE hash IS NOT NULL ORDER BY pixels DESC, frames DESC, job_id"
    for position, hashed in scratch.query(largest_first):
        places.append(position)
        packed += bytes.fromhex(hashed)
    if places:
        positions, first = np.array(places), keepers(np.frombuffer(packed, np.uint64).reshape(len(places), -1))
        shared = np.bincount(first)[first] > 1
        yield from zip(positions[shared].tolist(), positions[first[shared]].tolist(), strict=True)
