"""Set two runs side by side, job by job."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from clipmill.quality.evaluation.answers import category_of, distance, text_of
from clipmill.quality.evaluation.matching import latest, match
from clipmill.quality.evaluation.references import Reference
from clipmill.quality.evaluation.scoring import Score, labeller_of, luck, no_answers, score
from clipmill.schema.failure import Outcome
from clipmill.schema.result import Result

RESULT = "result"
_Key = tuple[str, str | None]
"""A reference's clip and task."""


@dataclass(frozen=True)
class Change:
    task: str
    before: Any
    after: Any
    new_category: bool
    distance: float


@dataclass(frozen=True)
class Difference:
    job_id: str
    url: str | None
    before: str
    """`result`, an error code, `skipped: RULE`, or `no_outcome`."""
    after: str
    worse_by: int
    """How many more checks against the references fail. Negative if fewer do."""
    changes: list[Change]

    @property
    def gravity(self) -> tuple[float, ...]:
        lost, gained = self.before == RESULT != self.after, self.before != RESULT == self.after
        categories = sum(change.new_category for change in self.changes)
        return self.worse_by, lost, categories, gained, max((change.distance for change in self.changes), default=0)


@dataclass
class TaskChanges:
    compared: int = 0
    changed: int = 0
    new_category: int = 0


@dataclass(frozen=True)
class RunSummary:
    results: int
    labelled_by: dict[str, int]
    failures: dict[str, int]
    flags: dict[str, int]
    tasks: dict[str, int]
    score: Score | None
    skipped: dict[str, int]
    """Of the results, by rule."""


@dataclass(frozen=True)
class Verdict:
    """In jobs, by the references."""

    better: int
    worse: int
    luck: float
    """The probability of so uneven a split if the runs were equally good: a two-sided sign test."""


@dataclass(frozen=True)
class Comparison:
    jobs: int
    in_both: int
    before: RunSummary
    after: RunSummary
    tasks: dict[str, TaskChanges]
    verdict: Verdict | None
    differences: list[Difference]
    """The worst first."""


def compare(first: Iterable[Outcome], second: Iterable[Outcome], references: Sequence[Reference] = ()) -> Comparison:
    """Holds both runs in memory."""
    old, new = _by_job(first), _by_job(second)
    before, after = _run(old, references), _run(new, references)
    worse_by = _worse_by(references, old, new, before.score, after.score)
    tasks = defaultdict[str, TaskChanges](TaskChanges)
    differences = []
    for job_id, either in (old | new).items():
        was, now = old.get(job_id), new.get(job_id)
        changes = _changes(was, now, tasks) if isinstance(was, Result) and isinstance(now, Result) else []
        if changes or _state(was) != _state(now) or worse_by[job_id]:
            differences.append(Difference(job_id, either.url, _state(was), _state(now), worse_by[job_id], changes))
    better, worse = sum(by < 0 for by in worse_by.values()), sum(by > 0 for by in worse_by.values())
    verdict = Verdict(better, worse, min(1, 2 * luck(max(better, worse), better + worse, 0.5))) if references else None
    differences.sort(key=lambda difference: difference.gravity, reverse=True)
    return Comparison(len(old | new), len(old.keys() & new.keys()), before, after, dict(tasks), verdict, differences)


def _by_job(outcomes: Iterable[Outcome]) -> dict[str, Outcome]:
    run: dict[str, Outcome] = {}
    for outcome in outcomes:
        run[outcome.job_id] = latest(run.get(outcome.job_id), outcome)
    return run


def _run(outcomes: Mapping[str, Outcome], references: Sequence[Reference]) -> RunSummary:
    results = [outcome for outcome in outcomes.values() if isinstance(outcome, Result)]
    return RunSummary(
        results=len(results),
        labelled_by=dict(Counter(map(labeller_of, results))),
        failures=dict(Counter(one.error.code for one in outcomes.values() if not isinstance(one, Result))),
        flags=dict(Counter(flag for result in results for flag in result.details.flags)),
        tasks=dict(Counter(task for result in results for task in result.answers)),
        score=score(references, match(references, outcomes.values())) if references else None,
        skipped=dict(Counter(result.details.skipped for result in results if result.details.skipped)),
    )


def _worse_by(
    references: Sequence[Reference],
    old: Mapping[str, Outcome],
    new: Mapping[str, Outcome],
    before: Score | None,
    after: Score | None,
) -> Counter[str]:
    """By job. A reference that names a URL belongs to the job that answered it, in whichever run."""
    worse_by = Counter[str]()
    if before and after:
        # A wrong answer that became one that nobody has judged is no gain.
        changed = {(mark.clip, mark.task) for mark in (*before.changed, *after.changed)}
        was, now = _wrong(before, changed), _wrong(after, changed)
        for reference, outcome in match(references, [*old.values(), *new.values()]).items():
            key = (reference.clip, reference.task)
            worse_by[outcome.job_id] += now.get(key, 0) - was.get(key, 0)
    return worse_by


def _wrong(run: Score, changed: set[_Key]) -> dict[_Key, int]:
    marks = {(mark.clip, mark.task): mark for mark in run.mistakes}
    return {key: mark.wrong - (mark.verdict == "wrong" and key in changed) for key, mark in marks.items()}


def _state(outcome: Outcome | None) -> str:
    return no_answers(outcome) or RESULT


def _changes(was: Result, now: Result, tasks: defaultdict[str, TaskChanges]) -> list[Change]:
    changes = []
    for task in (task for task in was.answers if task in now.answers):
        before, after = was.answers[task], now.answers[task]
        tasks[task].compared += 1
        if before != after:
            new_category = category_of(before) != category_of(after)
            changes.append(Change(task, before, after, new_category, distance(text_of(before), text_of(after))))
            tasks[task].changed += 1
            tasks[task].new_category += new_category
    return changes
