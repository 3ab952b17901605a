"""Find the outcome that each reference speaks of."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from clipmill.clip import Flag
from clipmill.errors import ConfigError
from clipmill.manifests.locations import SCHEME, absolute
from clipmill.quality.evaluation.references import Reference
from clipmill.schema.failure import Outcome
from clipmill.schema.result import Result


def latest(earlier: Outcome | None, later: Outcome) -> Outcome:
    """Of a job that ran twice: the later result, or a failure only if there is no result."""
    return earlier if isinstance(earlier, Result) and not isinstance(later, Result) else later


def match(references: Sequence[Reference], outcomes: Iterable[Outcome]) -> dict[Reference, Outcome]:
    """Holds only the outcomes that match. Raises ConfigError for a reference that fits two clips."""
    fitting = _index(references)
    found: dict[Reference, Outcome] = {}
    for outcome in outcomes:
        for reference in fitting(outcome):
            earlier = found.get(reference)
            if reference.url and isinstance(earlier, Result) and isinstance(outcome, Result):
                _refuse_two_clips(reference, earlier, outcome)
            found[reference] = latest(earlier, outcome)
    return found


def _index(references: Sequence[Reference]) -> Callable[[Outcome], list[Reference]]:
    by_id, by_url = defaultdict(list), defaultdict(list)
    for reference in references:
        if reference.url is None:
            by_id[reference.job_id].append(reference)
        else:
            by_url[_located(reference.url)].append(reference)

    def fitting(outcome: Outcome) -> list[Reference]:
        of_video = by_url.get(_located(outcome.url), []) if by_url and outcome.url else []
        return [*by_id.get(outcome.job_id, []), *(one for one in of_video if _fits(one, outcome))]

    return fitting


def _located(url: str) -> str:
    return url if SCHEME.match(url) or "\0" in url else absolute(url)


def _fits(reference: Reference, outcome: Outcome) -> bool:
    """A failure states no range, so it may explain any clip of its video that has no result."""
    if not isinstance(outcome, Result):
        return True
    end = reference.end_frame
    clamped = Flag.RANGE_CLAMPED in outcome.details.flags and end is not None and end > outcome.end_frame
    return (reference.start_frame or 0) == outcome.start_frame and (end in (None, outcome.end_frame) or clamped)


def _refuse_two_clips(reference: Reference, first: Result, second: Result) -> None:
    if first.end_frame != second.end_frame:
        raise ConfigError(
            f"the reference on line {reference.line} fits the jobs {first.job_id!r} and {second.job_id!r}, "
            "which are different clips; give it a job_id, or start_frame and end_frame"
        )
