"""Find the row that each reference speaks of."""

from collections import defaultdict
from collections.abc import Sequence

from clipmill.clip import Flag
from clipmill.errors import ConfigError
from clipmill.labels.reading import Labels
from clipmill.manifests.locations import SCHEME, absolute
from clipmill.quality.evaluation.references import Reference
from clipmill.schema.failure import Outcome
from clipmill.schema.result import Result


def match(references: Sequence[Reference], labels: Labels) -> dict[Reference, Outcome]:
    """Among all current rows, selected or not. Raises ConfigError for a reference that fits two clips."""
    named = defaultdict[tuple[str | None, str | None], list[Reference]](list)
    for reference in references:
        named[reference.job_id, reference.url and _located(reference.url)].append(reference)
    labels.scratch.store(table := f"{labels.name}_named", named, job_id=str, url=str)
    # Several jobs may have labelled one video and range. The last in this order stands.
    candidates = labels.outcomes(f"""
        SELECT doc FROM {labels.unfiltered} WHERE job_id IN (SELECT job_id FROM {table})
            OR url IN (SELECT url FROM {table})
            OR '://' NOT IN url AND parse_filename(url) IN (SELECT parse_filename(url) FROM {table})
        ORDER BY code IS NULL, ms, place, position
    """)
    found: dict[Reference, Outcome] = {}
    for outcome in candidates:
        of_video = named.get((None, _located(outcome.url)), []) if outcome.url else []
        for reference in (*named.get((outcome.job_id, None), []), *(one for one in of_video if _fits(one, outcome))):
            other, found[reference] = found.get(reference), outcome
            if isinstance(other, Result) and isinstance(outcome, Result) and other.end_frame != outcome.end_frame:
                raise ConfigError(
                    f"the reference on line {reference.line} fits the jobs {other.job_id!r} and {outcome.job_id!r}, "
                    "which are different clips; give it a job_id, or start_frame and end_frame"
                )
    return found


def selected(references: Sequence[Reference], labels: Labels, rows: str) -> list[Reference]:
    """Less those whose clip has a row in the labels, but not its `job_id` in `rows`."""
    found = match(references, labels)
    labels.scratch.store(table := f"{labels.name}_found", ([one.job_id] for one in found.values()), job_id=str)
    ids = {job_id for (job_id,) in labels.scratch.query(f"SELECT job_id FROM {rows} SEMI JOIN {table} USING (job_id)")}
    return [one for one in references if one not in found or found[one].job_id in ids]


def _located(url: str) -> str:
    return url if SCHEME.match(url) or "\0" in url else absolute(url)


def _fits(reference: Reference, outcome: Outcome) -> bool:
    """A failure states no range, so it may explain any clip of its video that has no result."""
    if not isinstance(outcome, Result):
        return True
    end = reference.end_frame
    clamped = Flag.RANGE_CLAMPED in outcome.details.flags and end is not None and end > outcome.end_frame
    return (reference.start_frame or 0) == outcome.start_frame and (end in (None, outcome.end_frame) or clamped)
