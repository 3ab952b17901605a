"""Account for every job of a manifest: labelled, dead or outstanding."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from clipmill.campaign.scratch import scratch_space
from clipmill.campaign.validation import identity, validate
from clipmill.errors import Stage
from clipmill.kafka import DeadLetter, describe_topic
from clipmill.kafka.results import open_letters, read_results
from clipmill.manifests import Manifest
from clipmill.manifests.cells import trimmed
from clipmill.manifests.json_rows import json_row
from clipmill.progress import counted
from clipmill.settings.kafka import KafkaSettings
from clipmill.storage.atomic import whole_file

_OWNER_ONLY = 0o600  # The jobs may hold credentials.
_LABELLED = "SELECT manifest.position FROM manifest SEMI JOIN results USING (id)"
_DEAD = """
    SELECT manifest.position, code
    FROM manifest
    JOIN (SELECT id, arg_max(code, position) AS code FROM letters ANTI JOIN results USING (id) GROUP BY id) USING (id)
"""


@dataclass(frozen=True)
class Account:
    """submitted = labelled + dead + outstanding, and rows = submitted + repeats + invalid."""

    rows: int
    repeats: int
    invalid: int
    """Rows that are no job, and that no worker has seen."""
    submitted: int
    labelled: int
    dead: int
    outstanding: int
    dead_by_code: dict[str, int]
    missing: int
    """The jobs that lack a result and can be submitted again."""

    @property
    def complete(self) -> bool:
        return not (self.dead or self.outstanding or self.invalid)


def reconcile(manifest: Manifest, settings: KafkaSettings, missing_file: Path | None = None) -> Account:
    """The missing jobs are copied from the manifest, since outcomes hold URLs without their credentials."""
    describe_topic(settings, settings.results_topic)  # Fails now, and not after a long read.
    with ExitStack() as stack:
        partial = stack.enter_context(whole_file(missing_file, _OWNER_ONLY)) if missing_file else None
        scratch = stack.enter_context(scratch_space())
        intake = validate(manifest, scratch)
        # Letters come first: one that is replayed meanwhile is then overruled by its result.
        letters = counted(open_letters(settings), "reading dead letters")
        scratch.store("letters", (row for letter in letters for row in _ids(letter, manifest)), id=str, code=str)
        results = counted(read_results(settings), "reading results")
        scratch.store("results", ((result.job_id,) for _, result in results), id=str)

        labelled = intake.jobs & scratch.mask("manifest", _LABELLED)
        no_job = scratch.mask("manifest", "SELECT position FROM manifest WHERE content IS NULL")
        codes: Counter[str] = Counter()
        rejected = 0
        for position, code in scratch.query(_DEAD):
            if intake.jobs[position] or no_job[position]:
                codes[code] += 1
                rejected += int(no_job[position])
        missing = intake.jobs & ~labelled
        if partial:
            with partial.open("wb") as file:
                file.writelines(value + b"\n" for (value,) in scratch.rows("manifest", missing, "value"))
    return Account(
        rows=intake.rows,
        repeats=intake.repeats,
        invalid=intake.wrong - rejected,
        submitted=int(intake.jobs.sum()) + rejected,
        labelled=int(labelled.sum()),
        dead=codes.total(),
        outstanding=int(missing.sum()) - (codes.total() - rejected),
        dead_by_code=dict(codes.most_common()),
        missing=int(missing.sum()),
    )


def _ids(letter: DeadLetter, manifest: Manifest) -> Iterator[tuple[str | None, str]]:
    """A worker names a record that it cannot parse by its offset, so that one is read as its row would be."""
    error = letter.failure.error
    yield letter.failure.job_id, error.code
    if error.stage == Stage.PARSE and letter.record.value:
        text = trimmed(letter.record.value.decode(errors="surrogateescape"))
        yield identity(manifest.understand(json_row(0, text))), error.code
