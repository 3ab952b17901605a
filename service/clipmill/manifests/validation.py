"""Read a whole manifest into the scratch table `manifest`, and find the rows that are wrong or repeated."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from clipmill.errors import ConfigError, JobError
from clipmill.kafka.submissions import record_size
from clipmill.manifests import Manifest, Row
from clipmill.manifests.row import invalid_row
from clipmill.manifests.sample import Sample
from clipmill.progress import counted, warn
from clipmill.redact import identity_url
from clipmill.schema.job import Job
from clipmill.scratch import Mask, Scratch, scratch_space

_SHOWN = 20
# Joining on the few repeated ids is far cheaper than a window over all of them.
_REPEATS = """
    WITH firsts AS (
        SELECT id, min(position) AS position FROM manifest WHERE content IS NOT NULL GROUP BY id HAVING count(*) > 1
    )
    SELECT later.position, later.number, first.number, later.id, later.content = first.content, later.url, first.url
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
    undrawn: int = 0
    """Jobs that a sample leaves out."""


def identity(row: Row) -> str | None:
    """What a row is known by. One that is no job can be recognised only by its text."""
    if isinstance(row.job, Job):
        return row.job.id
    return row.text and "text:" + hashlib.sha256(row.text.encode(errors="replace")).hexdigest()


def validate(
    manifest: Manifest,
    scratch: Scratch,
    *,
    prepare: Callable[[Job], Job] | None = None,
    sample: Sample | None = None,
    max_bytes: int | None = None,
    warn_all: bool = False,
) -> ValidatedManifest:
    """Warns of the first few rows of each kind that give no job, or of all. `prepare` may raise JobError."""
    counts = {"wrong": 0, "repeated": 0}

    def report(kind: str, number: int, text: str) -> None:
        counts[kind] += 1
        if warn_all or counts[kind] <= _SHOWN:
            warn(f"{manifest.name}, {manifest.unit} {number}: {text}")

    def stored() -> Iterator[tuple[Any, ...]]:
        for row in counted(manifest, f"reading {manifest.name}"):
            try:
                if isinstance(row.job, JobError):
                    raise row.job
                job = prepare(row.job) if prepare else row.job
                if record_size(value := job.to_json()) > (max_bytes or float("inf")):
                    raise invalid_row(f"the job is {len(value):,} bytes, and the topic takes {max_bytes:,}")
                yield row.number, job.id, job.recipe, job.url, value, hash(value)
            except JobError as error:
                report("wrong", row.number, error.message)
                yield row.number, identity(row), None, None, None, None

    rows = scratch.store("manifest", stored(), number=int, id=str, recipe=str, url=str, value=bytes, content=int)
    if not rows:
        raise ConfigError(f"{manifest.name} holds no jobs")
    jobs = scratch.mask("manifest", "SELECT position FROM manifest WHERE content IS NOT NULL")
    for position, number, first, job_id, same, url, first_url in scratch.query(_REPEATS):
        jobs[position] = False
        if same:
            report("repeated", number, f"repeats {manifest.unit} {first} (job id {job_id}), and counts once")
        else:
            report("wrong", number, _shares_id(manifest, first, job_id, url, first_url))
    for kind, count in counts.items():
        if count > _SHOWN and not warn_all:
            warn(f"{manifest.name}: {count - _SHOWN:,} more rows are {kind}; `clipmill submit --dry-run` lists all")
    drawn = _drawn(scratch, jobs, sample) if sample else jobs
    return ValidatedManifest(rows, counts["wrong"], counts["repeated"], drawn, int(jobs.sum() - drawn.sum()))


def refuse_shared_ids(manifest: Manifest) -> None:
    """For a command that runs every row, repeats too, and may run one clip with several recipes. Raises ConfigError."""
    jobs = ((row.number, row.job) for row in counted(manifest, "checking the job ids") if isinstance(row.job, Job))
    rows = ((number, job.id, job.url, hash(job.model_dump_json(exclude={"recipe"}))) for number, job in jobs)
    with scratch_space() as scratch:
        scratch.store("manifest", rows, number=int, id=str, url=str, content=int)
        for _, number, first, job_id, same, *urls in scratch.query(_REPEATS):
            if not same:
                raise ConfigError(
                    f"{manifest.name}, {manifest.unit} {number}: {_shares_id(manifest, first, job_id, *urls)}"
                )


def _shares_id(manifest: Manifest, first: int, job_id: str, url: str, first_url: str) -> str:
    alike = url != first_url and identity_url(url) == identity_url(first_url)
    how = " in its URL's credentials, which the default id leaves out" if alike else ""
    return (
        f"shares the job id {job_id} with {manifest.unit} {first} but differs{how}. The labels have one row for each "
        "id, so give each its own job_id"
    )


def _drawn(scratch: Scratch, jobs: Mask, sample: Sample) -> Mask:
    ids = (job_id for (job_id,) in scratch.rows("manifest", jobs, "id"))
    scratch.store("drawn", ((job_id,) for job_id in sample.draw(ids, key=str)), id=str)
    return jobs & scratch.mask("manifest", "SELECT manifest.position FROM manifest SEMI JOIN drawn USING (id)")
