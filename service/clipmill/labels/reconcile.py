"""Account for every job of a manifest: labelled, stale, dead or outstanding."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from clipmill.labels.makers import MAKERS, Maker, makers_of
from clipmill.labels.reconcile_sources import Evidence
from clipmill.manifests import Manifest
from clipmill.manifests.sample import Sample
from clipmill.manifests.validation import validate
from clipmill.scratch import Scratch, scratch_space
from clipmill.storage.atomic import whole_file

_OWNER_ONLY = 0o600  # The jobs may hold credentials.
# A video is in the last of the states that its shots are in.
_STATE = "CREATE TYPE state AS ENUM ('labelled', 'stale', 'dead', 'outstanding')"
# A default id stands for its clip, but a job's own id may have been given to another, whose labels then fill the row.
# A result's URL lacks the credentials, and `label` leaves a path relative. Its end may be up to a second short.
_URL_MACROS = r"""
    CREATE MACRO place_of(url) AS regexp_replace(regexp_replace(url, '\?[^#]*|^(\.\.?/)+', '', 'g'), '://.*@', '://');
    CREATE MACRO parameters_of(url) AS string_split(regexp_extract(url, '\?([^#]*)', 1), '&');
"""
_REUSED_IDS = """
    WITH jobs AS (
        SELECT id, url AS asked, json_transform(decode(value), '{"job_id": "VARCHAR", "start_frame": "BIGINT",
            "end_frame": "BIGINT", "start_seconds": "DOUBLE", "end_seconds": "DOUBLE"}') AS job
        FROM manifest WHERE position IN (FROM drawn_rows) AND contains(decode(value), '"job_id":')
    ), paired AS (
        SELECT *, json_transform(doc, '{"details": {"frames": {"seconds": ["DOUBLE"]},
            "video": {"start_seconds": "DOUBLE", "end_seconds": "DOUBLE"}}}').details AS seen
        FROM labels JOIN jobs ON job_id = job.job_id
    )
    SELECT id FROM paired
    WHERE NOT (place_of(asked) = place_of(url) OR ends_with(place_of(asked), '/' || place_of(url)))
        OR contains(url, '?') AND NOT list_has_all(parameters_of(asked), parameters_of(url))
        OR start_frame <> coalesce(job.start_frame, CASE WHEN job.start_seconds IS NULL THEN 0 END)
        OR end_frame > job.end_frame
        OR end_frame < job.end_frame AND id NOT IN (SELECT job_id FROM results WHERE contains(doc, '"range_clamped"'))
        OR seen.video.start_seconds < job.start_seconds - 0.01 AND start_frame < end_frame
        OR seen.video.start_seconds + seen.frames.seconds[-1] > job.end_seconds + 0.01
        OR seen.video.end_seconds < job.end_seconds - 1.01
"""
# The reason is the skip rule, or the dead letter's code.
_STATES = """
    SELECT jobs.*, CASE WHEN job_id IS NOT NULL THEN 'labelled' WHEN failed >= coalesce(other, failed) THEN 'dead'
        WHEN other IS NOT NULL THEN 'stale' ELSE 'outstanding' END::state AS job_state,
        CASE job_state WHEN 'labelled' THEN skipped WHEN 'dead' THEN code END AS reason
    FROM ({}) jobs
    LEFT JOIN (SELECT job_id, skipped FROM labels ANTI JOIN reused_ids ON id = job_id) ON job_id = jobs.id
    LEFT JOIN (SELECT id, max(ms) AS failed, arg_max(code, position) AS code FROM letters GROUP BY id) USING (id)
    LEFT JOIN (SELECT job_id AS id, max(ms) AS other FROM results WHERE NOT wanted GROUP BY id) USING (id)
"""
_ROWS = "SELECT position, id, content IS NULL AS no_job FROM manifest WHERE no_job OR position IN (FROM drawn_rows)"
_SHOTS = """
    SELECT id, video FROM shots SEMI JOIN (SELECT max(split) AS split FROM shots GROUP BY video) USING (split)
    WHERE video IN (SELECT id FROM row_states SEMI JOIN shots ON video = row_states.id)
"""
# A row that is no job counts only if a worker has seen it. A video that has been split takes the state of its shots.
_COUNTED_ROWS = """
    SELECT position, id, no_job, coalesce(of_shots, job_state) AS job_state, of_shots IS NOT NULL AS is_split,
        if(of_shots IS NULL, reason, code) AS reason
    FROM row_states LEFT JOIN (
        SELECT video AS id, max(if(id IS NULL, 'labelled', job_state)::state) AS of_shots,
            if(of_shots = 'dead', max(reason) FILTER (job_state = 'dead'), NULL) AS code
        FROM shot_states GROUP BY video
    ) USING (id) WHERE NOT no_job OR job_state = 'dead'
"""
_LABELLED = "(SELECT id FROM (FROM counted UNION ALL BY NAME FROM shot_states) WHERE job_state = 'labelled')"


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
    reused_ids: int
    """Jobs that are not labelled, because the labels under their id are another clip's."""

    @property
    def complete(self) -> bool:
        return not (self.stale or self.dead or self.outstanding or self.invalid)


def reconcile(
    manifest: Manifest, evidence: Evidence, missing_file: Path | None = None, sample: Sample | None = None
) -> Account:
    """The missing jobs are copied from the manifest, since outcomes hold URLs without their credentials."""
    with ExitStack() as stack:
        partial = stack.enter_context(whole_file(missing_file, _OWNER_ONLY)) if missing_file else None
        scratch = stack.enter_context(scratch_space())
        intake = validate(manifest, scratch, sample=sample)
        scratch.positions("drawn_rows", intake.jobs)
        evidence.store(scratch, manifest)
        scratch.database.execute(_STATE)
        scratch.database.execute(_URL_MACROS)
        scratch.table("reused_ids", _REUSED_IDS)
        scratch.table("row_states", _STATES.format(_ROWS))
        scratch.table("shot_states", _STATES.format(_SHOTS))
        scratch.view("counted", _COUNTED_ROWS)
        missing = scratch.mask("manifest", "SELECT position FROM counted WHERE job_state <> 'labelled' AND NOT no_job")
        if partial:
            with partial.open("wb") as file:
                file.writelines(value + b"\n" for (value,) in scratch.rows("manifest", missing, "value"))
        rejected, videos = scratch.one("SELECT count(*) FILTER (no_job), count(*) FILTER (is_split) FROM counted")
        rows = _counts(scratch, "counted")
        shots = _counts(scratch, "(FROM shot_states WHERE id IS NOT NULL)") if videos else None
        scratch.store("pending", evidence.pending_ids() if rows.labelled or videos else (), id=str)
        return Account(
            **vars(rows),
            rows=intake.rows,
            repeats=intake.repeats,
            invalid=intake.wrong - rejected,
            undrawn=intake.undrawn,
            missing=int(missing.sum()),
            videos_split=videos,
            shots=shots,
            mixed=_mixed(scratch),
            labelled_but_pending=scratch.one(f"SELECT count(*) FROM {_LABELLED} SEMI JOIN pending USING (id)")[0],
            reused_ids=scratch.one("SELECT count(*) FROM reused_ids")[0],
        )


def _counts(scratch: Scratch, jobs: str) -> Counts:
    found = [*scratch.query(f"SELECT job_state, reason, count(*) FROM {jobs} GROUP BY ALL ORDER BY 3 DESC, 2")]
    states = [sum(n for state, _, n in found if state == each) for each in ("labelled", "stale", "dead", "outstanding")]
    dead, skipped = ({why: n for state, why, n in found if why and state == each} for each in ("dead", "labelled"))
    return Counts(sum(states), states[0], states[1], states[2], states[3], dead, skipped)


def _mixed(scratch: Scratch) -> dict[str, int]:
    """Counts a job once for each recipe and model, by all its results."""
    if len(makers_of(scratch, "(FROM results WHERE wanted)")) < 2:
        return {}
    makers = f"SELECT job_id, unnest({MAKERS}) AS maker FROM results WHERE wanted AND job_id IN {_LABELLED}"
    counts = Counter[str]()
    for maker, count in scratch.query(f"SELECT maker, count(DISTINCT job_id) FROM ({makers}) GROUP BY maker"):
        counts[str(Maker(**maker | {"revision": None}))] += count
    return dict(counts.most_common()) if len(counts) > 1 else {}
