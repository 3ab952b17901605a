"""Read a whole manifest into the scratch table `manifest`, and find the rows that are wrong or repeated."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from clipmill.campaign.scratch import Mask, Scratch
from clipmill.errors import ConfigError
from clipmill.kafka.submissions import record_size
from clipmill.manifests import Manifest, Row
from clipmill.messages import Job
from clipmill.progress import counted, warn

_SHOWN = 20
# Joining on the few repeated ids is far cheaper than a window over all of them.
_REPEATS = """
    WITH firsts AS (
        SELECT id, min(position) AS position FROM manifest WHERE content IS NOT NULL GROUP BY id HAVING count(*) > 1
    )
    SELECT later.position, later.number, first.number, later.id, later.content = first.content
    FROM firsts
    JOIN manifest first ON first.position = firsts.position
    JOIN manifest later ON later.id = firsts.id AND later.position > firsts.position AND later.content IS NOT NULL
    ORDER BY later.position
"""


@dataclass
class ValidatedManifest:
    rows: int
    wrong: int
    """Rows that are no job, or that give another job's id."""
    repeats: int
    """Rows that are the very same job as an earlier one."""
    jobs: Mask
    """The remaining rows: one for each job id."""


def identity(row: Row) -> str | None:
    """What a row is known by. One that is no job can be recognised only by its text."""
    if isinstance(row.job, Job):
        return row.job.id
    return row.text and "text:" + hashlib.sha256(row.text.encode(errors="replace")).hexdigest()


def validate(
    manifest: Manifest, scratch: Scratch, *, max_bytes: int | None = None, warn_all: bool = False
) -> ValidatedManifest:
    """Warns of the first few rows of each kind that give no job, or of all."""
    counts = {"wrong": 0, "repeated": 0}

    def report(kind: str, number: int, text: str) -> None:
        counts[kind] += 1
        if warn_all or counts[kind] <= _SHOWN:
            warn(f"{manifest.name}, {manifest.unit} {number}: {text}")

    def stored() -> Iterator[tuple[Any, ...]]:
        for row in counted(manifest, f"reading {manifest.name}"):
            if not isinstance(row.job, Job):
                report("wrong", row.number, row.job.message)
            elif record_size(value := row.job.to_json()) > (max_bytes or float("inf")):
                report("wrong", row.number, f"the job is {len(value):,} bytes, and the topic takes {max_bytes:,}")
            else:
                yield row.number, identity(row), row.job.url, value, hash(value)
                continue
            yield row.number, identity(row), None, None, None

    rows = scratch.store("manifest", stored(), number=int, id=str, url=str, value=bytes, content=int)
    if not rows:
        raise ConfigError(f"{manifest.name} holds no jobs")
    jobs = scratch.mask("manifest", "SELECT position FROM manifest WHERE content IS NOT NULL")
    for position, number, first, job_id, same in scratch.query(_REPEATS):
        jobs[position] = False
        if same:
            report("repeated", number, f"repeats {manifest.unit} {first} (job id {job_id}), and counts once")
        else:
            text = f"shares the job id {job_id} with {manifest.unit} {first} but differs; give each its own job_id"
            report("wrong", number, text)
    for kind, count in counts.items():
        if count > _SHOWN and not warn_all:
            warn(f"{manifest.name}: {count - _SHOWN:,} more rows are {kind}; `clipmill submit --dry-run` lists all")
    return ValidatedManifest(rows, counts["wrong"], counts["repeated"], jobs)
