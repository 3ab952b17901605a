"""Score outcomes against references. A reference without an answer is wrong on every count."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from clipmill.errors import ConfigError
from clipmill.messages import Outcome, Result
from clipmill.quality.evaluation.answers import category_of, mentions, text_of, words_of
from clipmill.quality.evaluation.references import Reference


@dataclass
class Mark:
    """How one reference fared."""

    line: int
    clip: str
    task: str | None
    """As the reference names it."""
    wrong: int = 0
    """How many of its checks failed: one for the category, and one for each fact."""
    unanswered: str | None = None
    """Why there is no answer: an error code, `no_outcome` or `task_not_run`."""
    expected: str | None = None
    answered: str | None = None
    missed: list[str] = field(default_factory=list)
    forbidden: list[str] = field(default_factory=list)
    text: str | None = None


@dataclass(frozen=True)
class CategoryScore:
    total: int
    right: int
    accuracy: float
    chance: float
    """The accuracy of the best constant answer."""
    luck: float
    """The probability of so many right answers or more, if each is right by chance."""
    confusion: dict[str, dict[str, int]]
    """Counts by reference, then by answer."""
    unanswered: dict[str, int]
    """Counts by reference."""


@dataclass
class FactScore:
    total: int = 0
    right: int = 0
    missed: int = 0
    forbidden: int = 0
    unanswered: int = 0


@dataclass(frozen=True)
class Score:
    references: int
    unanswered: dict[str, int]
    labelled_by: dict[str, int]
    categories: dict[str, CategoryScore]
    facts: dict[str, FactScore]
    mistakes: list[Mark]
    """The worst first."""


def score(references: Sequence[Reference], found: Mapping[Reference, Outcome]) -> Score:
    """Raises ConfigError if it is not plain which task a reference is about."""
    results = [outcome for outcome in found.values() if isinstance(outcome, Result)]
    answers = [pair for result in results for pair in result.answers.items()]
    trees = {task for task, answer in answers if category_of(answer) is not None}
    texts = {task for task, answer in answers if isinstance(answer, str)}
    # A reference's `Robot` is the recipe's `robot`.
    spelling = {_levelled(name): name for _, answer in answers if (name := category_of(answer)) is not None}
    marks, by_tree, facts = [], defaultdict(list), defaultdict[str, FactScore](FactScore)
    for reference in references:
        outcome = found.get(reference)
        marks.append(mark := Mark(reference.line, reference.clip, reference.task))
        if reference.category is not None:
            task = _task(reference, trees, "tag")
            mark.expected = spelling.setdefault(_levelled(reference.category), reference.category)
            _mark_category(mark, task, _answer(mark, outcome, task))
            by_tree[task].append(mark)
        if reference.must_mention or reference.must_not_mention:
            task = _task(reference, texts, "caption")
            _mark_facts(mark, reference, _answer(mark, outcome, task), facts[task])
    return Score(
        references=len(references),
        unanswered=dict(Counter(mark.unanswered for mark in marks if mark.unanswered).most_common()),
        labelled_by=dict(Counter(map(labeller_of, results)).most_common()),
        categories={task: _category_score(of_task) for task, of_task in by_tree.items()},
        facts=dict(facts),
        mistakes=sorted((mark for mark in marks if mark.wrong), key=lambda mark: (bool(mark.unanswered), -mark.wrong)),
    )


def labeller_of(result: Result) -> str:
    model, recipe = result.details.model, result.details.recipe
    return f"{model.name}{f' ({model.revision[:7]})' if model.revision else ''}, {recipe.name} ({recipe.hash[:7]})"


def luck(hits: int, tries: int, chance: float) -> float:
    """The binomial probability of at least so many hits."""
    if hits == 0 or chance == 1:
        return 1.0
    ways = math.lgamma(tries + 1)
    logs = (
        ways
        - math.lgamma(k + 1)
        - math.lgamma(tries - k + 1)
        + k * math.log(chance)
        + (tries - k) * math.log1p(-chance)
        for k in range(hits, tries + 1)
    )
    return min(1.0, math.fsum(map(math.exp, logs)))


def _levelled(category: str) -> str:
    return " ".join(words_of(category))


def _task(reference: Reference, candidates: set[str], usual: str) -> str:
    if reference.task is not None:
        return reference.task
    if len(candidates) > 1 and usual not in candidates:
        raise ConfigError(
            f"the reference on line {reference.line} could be about {' or '.join(sorted(candidates))}; "
            "name one in a `task` column"
        )
    return next(iter(candidates)) if len(candidates) == 1 else usual


def _answer(mark: Mark, outcome: Outcome | None, task: str) -> Any:
    if not isinstance(outcome, Result):
        mark.unanswered = "no_outcome" if outcome is None else outcome.error.code
        return None
    if task not in outcome.answers:
        mark.unanswered = "task_not_run"
        return None
    return "" if outcome.answers[task] is None else outcome.answers[task]


def _mark_category(mark: Mark, task: str, answer: Any) -> None:
    mark.answered = category_of(answer)
    if answer is not None and mark.answered is None:
        raise ConfigError(
            f"the reference on line {mark.line} gives a category, but the task {task!r} has none; "
            "give the category a row of its own"
        )
    mark.wrong += mark.answered != mark.expected


def _mark_facts(mark: Mark, reference: Reference, answer: Any, tally: FactScore) -> None:
    wrong = total = len(reference.must_mention) + len(reference.must_not_mention)
    if answer is None:
        tally.unanswered += total
    else:
        mark.text = text = text_of(answer)
        mark.missed = [fact for fact in reference.must_mention if not mentions(text, fact)]
        mark.forbidden = [fact for fact in reference.must_not_mention if mentions(text, fact)]
        wrong = len(mark.missed) + len(mark.forbidden)
    mark.wrong += wrong
    tally.total += total
    tally.right += total - wrong
    tally.missed += len(mark.missed)
    tally.forbidden += len(mark.forbidden)


def _category_score(marks: Sequence[Mark]) -> CategoryScore:
    expected = _counted(mark.expected for mark in marks)
    right = sum(mark.answered == mark.expected for mark in marks)
    chance = max(expected.values()) / len(marks)
    return CategoryScore(
        total=len(marks),
        right=right,
        accuracy=right / len(marks),
        chance=chance,
        luck=luck(right, len(marks), chance),
        confusion={name: _counted(mark.answered for mark in marks if mark.expected == name) for name in expected},
        unanswered=_counted(mark.expected for mark in marks if mark.answered is None),
    )


def _counted(names: Iterable[str | None]) -> dict[str, int]:
    return dict(Counter(name for name in names if name is not None))
