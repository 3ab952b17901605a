"""Account for every job of a manifest: labelled, stale, dead or outstanding."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np
import numpy.typing as npt

from clipmill.labels.reconcile_sources import Evidence
from clipmill.manifests import Manifest
from clipmill.manifests.sample import Sample
from clipmill.manifests.validation import validate
from clipmill.scratch import Mask, Scratch, scratch_space
from clipmill.storage.atomic import whole_file

_OWNER_ONLY = 0o600  # The jobs may hold credentials.
# `{0}` is the table `manifest` or `shots`.
_WITH_RESULT = "SELECT {0}.position FROM {0} SEMI JOIN (FROM results WHERE {1}) USING (id)"
_DEAD = """
    SELECT {0}.position, code FROM {0} JOIN (
        SELECT id, arg_max(code, position) AS code FROM letters
        WHERE NOT EXISTS (FROM results WHERE results.id = letters.id AND (wanted OR results.ms > letters.ms))
        GROUP BY id
    ) USING (id)
"""
_SKIPPED = """
    SELECT {0}.position, rule FROM {0} JOIN (
        SELECT id, arg_max(skipped, [ms, position]) AS rule FROM results
        WHERE wanted AND id IN (SELECT id FROM results WHERE skipped <> '')
        GROUP BY id
    ) USING (id) WHERE rule <> ''
"""
_MAKERS = "SELECT {0}.position, maker FROM {0} JOIN (SELECT DISTINCT id, maker FROM results WHERE wanted) USING (id)"
_PENDING = "SELECT {0}.position FROM {0} SEMI JOIN pending USING (id)"
_SHOTS = """
    SELECT shots.position, manifest.position, shots.id IS NOT NULL FROM shots
    SEMI JOIN (SELECT max(split) AS split FROM shots GROUP BY video) USING (split)
    JOIN manifest ON manifest.id = shots.video
"""


class _State(IntEnum):
    """A video is in the last of the states that its shots are in."""

    LABELLED = 0
    STALE = 1
    DEAD = 2
    OUTSTANDING = 3


@dataclass(frozen=True)
class Counts:
    """submitted = labelled + stale + dead + outstanding."""

    submitted: int
    labelled: int
    stale: int
    """Only other recipes than the chosen one, or else the job's own, have labelled these."""
    dead: int
    outstanding: int
    dead_by_code: dict[str, int]
    skipped_by_rule: dict[str, int]
    """Of the labelled ones."""


@dataclass(frozen=True)
class Account(Counts):
    """rows = submitted + repeats + invalid + undrawn."""

    rows: int
    repeats: int
    invalid: int
    """Rows that are no job, and that no worker has seen."""
    undrawn: int
    missing: int
    """The jobs that lack a result and can be submitted again."""
    videos_split: int
    shots: Counts | None
    mixed: dict[str, int]
    """How many jobs each recipe and model has labelled, if there are several."""
    labelled_but_pending: int
    """Jobs that have a result from an earlier run, and are on a topic to run again."""

    @property
    def complete(self) -> bool:
        return not (self.stale or self.dead or self.outstanding or self.invalid)


class _Jobs:
    """The state of each row of a table, and the dead letter's code or the skip rule behind it."""

    def __init__(self, scratch: Scratch, table: str, reasons: dict[str, int]) -> None:
        self.table, self._reasons = table, reasons
        labelled = scratch.mask(table, _WITH_RESULT.format(table, "wanted"))
        self.states = np.full(len(labelled), _State.OUTSTANDING, np.uint8)
        self.reasons = np.zeros(len(labelled), np.uint16)
        self.chosen = np.zeros(len(labelled), bool)
        """The rows that count."""
        self.states[scratch.mask(table, _WITH_RESULT.format(table, "NOT wanted"))] = _State.STALE
        self.states[labelled] = _State.LABELLED
        for state, sql in ((_State.DEAD, _DEAD), (_State.LABELLED, _SKIPPED)):
            for position, reason in scratch.query(sql.format(table)):
                self.states[position], self.reasons[position] = state, reasons.setdefault(reason, len(reasons) + 1)

    def having(self, state: _State) -> Mask:
        found: Mask = self.chosen & (self.states == np.uint8(state))
        return found

    def counts(self) -> Counts:
        def by_reason(state: _State) -> dict[str, int]:
            found = self.reasons[self.having(state)]
            return dict((+Counter({name: int((found == n).sum()) for name, n in self._reasons.items()})).most_common())

        labelled, stale, dead, outstanding = (int(self.having(state).sum()) for state in _State)
        total = labelled + stale + dead + outstanding
        return Counts(total, labelled, stale, dead, outstanding, by_reason(_State.DEAD), by_reason(_State.LABELLED))


def reconcile(
    manifest: Manifest, evidence: Evidence, missing_file: Path | None = None, sample: Sample | None = None
) -> Account:
    """The missing jobs are copied from the manifest, since outcomes hold URLs without their credentials."""
    with ExitStack() as stack:
        partial = stack.enter_context(whole_file(missing_file, _OWNER_ONLY)) if missing_file else None
        scratch = stack.enter_context(scratch_space())
        intake = validate(manifest, scratch, sample=sample)
        any_shots = evidence.store(scratch, manifest)

        reasons: dict[str, int] = {}
        rows = _Jobs(scratch, "manifest", reasons)
        no_job = scratch.mask("manifest", "SELECT position FROM manifest WHERE content IS NULL")
        rejected = no_job & np.equal(rows.states, np.uint8(_State.DEAD))
        rows.chosen = intake.jobs | rejected
        shots = _Jobs(scratch, "shots", reasons) if any_shots else None
        videos = _follow_videos(scratch, rows, shots) if shots else 0
        tables = [rows, shots] if shots and videos else [rows]

        missing = intake.jobs & ~rows.having(_State.LABELLED)
        if partial:
            with partial.open("wb") as file:
                file.writelines(value + b"\n" for (value,) in scratch.rows("manifest", missing, "value"))
        return Account(
            **vars(rows.counts()),
            rows=intake.rows,
            repeats=intake.repeats,
            invalid=intake.wrong - int(rejected.sum()),
            undrawn=intake.undrawn,
            missing=int(missing.sum()),
            videos_split=videos,
            shots=shots.counts() if shots and videos else None,
            mixed=_mixed(scratch, tables, evidence),
            labelled_but_pending=_labelled_but_pending(scratch, tables, evidence),
        )


def _follow_videos(scratch: Scratch, rows: _Jobs, shots: _Jobs) -> int:
    """Gives each video that has been split the state of its shots, by its latest split. Returns their number."""
    split = np.zeros(len(rows.states), bool)
    owners: npt.NDArray[np.uint32] = np.zeros(len(shots.states), np.uint32)
    for position, row, is_shot in scratch.query(_SHOTS):
        if rows.chosen[row]:
            split[row], shots.chosen[position], owners[position] = True, is_shot, row
    rows.states[split], rows.reasons[split] = _State.LABELLED, 0
    np.maximum.at(rows.states, owners[shots.chosen], shots.states[shots.chosen])
    dead = shots.having(_State.DEAD)
    rows.reasons[owners[dead]] = shots.reasons[dead]
    return int(split.sum())


def _mixed(scratch: Scratch, tables: list[_Jobs], evidence: Evidence) -> dict[str, int]:
    makers: Counter[int] = Counter()
    for jobs in tables if len(evidence.makers) > 1 else []:
        makers.update(maker for position, maker in scratch.query(_MAKERS.format(jobs.table)) if jobs.chosen[position])
    return {evidence.makers[maker]: count for maker, count in makers.most_common()} if len(makers) > 1 else {}


def _labelled_but_pending(scratch: Scratch, tables: list[_Jobs], evidence: Evidence) -> int:
    labelled = {jobs.table: jobs.having(_State.LABELLED) for jobs in tables}
    if not any(mask.any() for mask in labelled.values()):
        return 0
    scratch.store("pending", evidence.pending_ids(), id=str)
    return sum(int((mask & scratch.mask(table, _PENDING.format(table))).sum()) for table, mask in labelled.items())
