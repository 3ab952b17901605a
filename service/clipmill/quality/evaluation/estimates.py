"""From a reviewed random sample to each task's share of wrong answers in a whole set."""

import math
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

from clipmill.errors import ConfigError
from clipmill.labels.reading import Labels
from clipmill.labels.selection import Selection
from clipmill.progress import warn
from clipmill.quality.evaluation.interval import Interval, Review, interval
from clipmill.quality.evaluation.matching import match, selected
from clipmill.quality.evaluation.population import ANSWERED, PARSED, Population, populations
from clipmill.quality.evaluation.references import Reference
from clipmill.quality.evaluation.scoring import Judgement, judge
from clipmill.redact import redact_text

_FLAGS = {"categories": "category", "without_categories": "without_category", "flags": "flag"}
_FLAGS |= {"without_flags": "without_flag"}


@dataclass(frozen=True)
class Kept:
    threshold: float
    kept_share: float
    """Of all the rows, and so exact."""
    estimate: Interval | None


@dataclass(frozen=True)
class Estimate(Interval):
    by: str
    thresholds: list[Kept]


def estimate(references: Sequence[Reference], labels: Labels, rows: str | None = None) -> dict[str, Estimate]:
    """By task. `rows` has the `job_id` of each clip of the set, which is otherwise all that the labels select."""
    sample = [one for one in references if not one.picked_as_example]
    if lacking := sorted({flag for one in sample for flag in one.drawn_from} - set(filters_of(labels.selection))):
        raise ConfigError(
            f"the reviewed clips were drawn from a part of the set, and speak only for it; add {' '.join(lacking)}, "
            "or review a report of the whole set"
        )
    if left_out := len(references) - len(sample):
        warn(f"marks outside the random sample, which the estimate leaves out: {left_out:,}")
    sample = selected(sample, labels, rows or labels.name)
    _, judgements = judge(sample, match(sample, labels))
    chosen = labels.name if rows is None else f"{labels.name} SEMI JOIN {rows} USING (job_id)"
    sets = populations(labels.scratch, f"(SELECT {ANSWERED} FROM (SELECT code, skipped, {PARSED} FROM {chosen}))")
    found = {task: _estimate((one for one in judgements if one.task == task), of) for task, of in sets.items()}
    if not any(found.values()):
        raise ConfigError(
            "no answer of the set has a reference from a random sample; mark the random sample of a new "
            "`clipmill report` in its order, and download the references"
        )
    return {task: one for task, one in found.items() if one}


def doubt(of: Interval) -> str:
    """For a table's column of intervals."""
    return "all reviewed" if of.reviewed == of.rows else span(of)


def span(of: Interval) -> str:
    """Rounded outwards."""
    return f"{math.floor(round(of.low * 1000, 6)) / 10:g} to {math.ceil(round(of.high * 1000, 6)) / 10:g}%"


def filters_of(selection: Selection) -> list[str]:
    """The flags by which its rows differ from a random draw of all, as one would type them."""
    drawn = ("seed",) if selection.like else () if selection.per else ("limit", "seed")
    unbiased = ("skipped", "partial", *drawn, *(() if selection.like or selection.distinct else ("embedding",)))
    filters = []
    for name, value in asdict(selection).items():
        if name not in unbiased and value not in (None, (), []):
            flag = "--" + _FLAGS.get(name, name).replace("_", "-")
            given = [f"{flag} {shlex.quote(str(one))}" for one in (sorted(value) if name in _FLAGS else [value])]
            # Each `--without-` narrows the rows, but a second `--category` widens them.
            filters += given if name.startswith("without") else [" ".join(given)]
    return [*map(redact_text, filters)]


def _estimate(judgements: Iterable[Judgement], of: Population) -> Estimate | None:
    reviews: list[Review] = [
        (None if one.right is None else not one.right, one.signal and one.signal[1]) for one in judgements
    ]
    if (whole := interval(reviews, of.rows, of.mean_score)) is None:
        return None
    thresholds = [
        Kept(step, rows / of.rows, interval([r for r in reviews if r[1] is not None and r[1] >= step], rows, mean))
        for step, (rows, mean) in of.kept.items()
    ]
    return Estimate(**asdict(whole), by=of.by, thresholds=thresholds)
