"""Score outcomes against references. A reference without an answer is wrong on every count."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from scipy.special import bdtrc

from clipmill.errors import ConfigError
from clipmill.labels.makers import MAKERS
from clipmill.quality.evaluation.answers import category_of, label_of, levelled, mentions, text_of
from clipmill.quality.evaluation.events import Event, EventScore
from clipmill.quality.evaluation.references import Reference
from clipmill.quality.evaluation.thresholds import Thresholds, signal_of, thresholds
from clipmill.recipes.claims import sentences
from clipmill.redact import redact_url
from clipmill.schema.failure import Outcome
from clipmill.schema.result import Result
from clipmill.schema.timed import is_timed

# As `labeller_of` names them.
LABELLERS = f"""[
    concat(o.model, ' (' || o.revision[:7] || ')', ', ', o.recipe, ' (', o.recipe_hash[:7], ')') FOR o IN {MAKERS}
]"""
ANOTHER = "(another)"
"""Stands for the right category, where a reference says only that the answer is wrong."""


@dataclass
class Grade:
    """How one reference fared."""

    line: int
    clip: str
    task: str | None
    """As the reference names it."""
    wrong: int = 0
    """How many of its checks failed: one for the category, one for each fact or event, and one for the verdict."""
    unanswered: str | None = None
    """Why there is no answer: an error code, `no_outcome`, `skipped: RULE` or `task_not_run`."""
    expected: str | None = None
    answered: str | None = None
    missed: list[str] = field(default_factory=list)
    forbidden: list[str] = field(default_factory=list)
    text: str | None = None
    verdict: str | None = None
    """`right`, `wrong`, `unanswered`, or `changed` for an answer that the reference does not list."""
    false_sentences: list[str] = field(default_factory=list)
    events: list[str] = field(default_factory=list)
    """Those that the answer misses, adds or misnames."""
    heading: str = ""
    """The clip, its file, the task and the line, for a person. It is not in the JSON."""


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
    events: dict[str, EventScore]
    mistakes: list[Grade]
    """The worst first."""
    verdicts: dict[str, dict[str, int]]
    """Counts by task, then by verdict."""
    changed: list[Grade]
    """Answers that nobody has judged yet. They count neither way."""
    thresholds: list[Thresholds]


class Judgement(NamedTuple):
    """Of one answer, by all its references."""

    job_id: str
    task: str
    right: bool | None
    """None if it has changed since its review."""
    signal: tuple[str, float] | None


def score(references: Sequence[Reference], found: Mapping[Reference, Outcome]) -> Score:
    return judge(references, found)[0]


def judge(references: Sequence[Reference], found: Mapping[Reference, Outcome]) -> tuple[Score, list[Judgement]]:
    """Raises ConfigError if it is not plain which task a reference is about."""
    results = [outcome for outcome in found.values() if isinstance(outcome, Result)]
    answers = [pair for result in results for pair in result.answers.items()]
    trees = {task for task, answer in answers if category_of(answer) is not None}
    texts = {task for task, answer in answers if isinstance(answer, str)}
    timed = {task for task, answer in answers if is_timed(answer)}
    names = {levelled(event.text) for reference in references for event in reference.events or ()}
    events = defaultdict[str, EventScore](EventScore)
    # A reference's `Robot` is the recipe's `robot`, and its `Tag` the task `tag`.
    spelling = {levelled(name): name for _, answer in answers if (name := category_of(answer)) is not None}
    tasks = {levelled(task): task for task, _ in answers} | {task: task for task, _ in answers}
    marks, by_tree, facts = [], defaultdict(list), defaultdict[str, FactScore](FactScore)
    verdicts, judged = defaultdict[str, Counter[str]](Counter), defaultdict(list)
    labellers = Counter[str]()
    judgements: dict[tuple[str, str], Judgement] = {}
    for reference in references:
        outcome = found.get(reference)
        marks.append(mark := Grade(reference.line, reference.clip, reference.task))
        named = reference.task and tasks.get(reference.task, tasks.get(levelled(reference.task), reference.task))
        right: dict[str, bool] = {}  # by task, whether its answer passed every check
        if reference.category is not None:
            task = named or _task(reference, trees, "tag")
            mark.expected = spelling.setdefault(levelled(reference.category), reference.category)
            right[task] = _mark_category(mark, task, _answer(mark, outcome, task))
            by_tree[task].append(mark)
        if reference.has_facts:
            task = named or _task(reference, texts, "caption")
            right[task] = _mark_facts(mark, reference, _answer(mark, outcome, task), facts[task]) and right.get(
                task, True
            )
        if reference.events is not None:
            task = named or _task(reference, timed, "events")
            fits = _mark_events(mark, reference.events, task, _answer(mark, outcome, task), events[task], names)
            right[task] = fits and right.get(task, True)
        if reference.has_verdicts and not (reference.category and reference.task):
            task = named or _task(reference, texts, "caption")
            verdict = _mark_verdict(mark, reference, answer := _answer(mark, outcome, task))
            if verdict != "changed":
                right[task] = verdict == "right" and right.get(task, True)
            if verdict != "changed" and (category := category_of(answer)):
                # Left out, a category that is only known to be wrong would raise the accuracy.
                mark.answered, mark.expected = category, category if verdict == "right" else ANOTHER
                by_tree[task].append(mark)
            else:
                verdicts[task][verdict] += 1
        file = f"  {redact_url(outcome.url)}" if outcome and outcome.url and reference.job_id else ""
        mark.heading = f"{mark.clip}{file} ({', '.join(dict.fromkeys([*right, task]))}, line {mark.line})"
        if isinstance(outcome, Result):
            labellers.update({labeller_of(outcome, name) for name in (*right, task)})
            for name in (name for name in (*right, task) if outcome.answers.get(name) is not None):
                earlier = judgements.get((outcome.job_id, name))
                known = [one for one in (right.get(name), earlier and earlier.right) if one is not None]
                if not outcome.details.skipped:
                    passed = all(known) if known else None
                    judgements[outcome.job_id, name] = Judgement(outcome.job_id, name, passed, signal_of(outcome, name))
    for one in judgements.values():
        if one.signal and one.right is not None:
            judged[one.task, one.signal[0]].append((one.signal[1], one.right))
    scored = Score(
        references=len(references),
        unanswered=dict(Counter(mark.unanswered for mark in marks if mark.unanswered).most_common()),
        labelled_by=dict(labellers.most_common()),
        categories={task: _category_score(of_task) for task, of_task in by_tree.items()},
        facts=dict(facts),
        events=dict(events),
        mistakes=sorted((mark for mark in marks if mark.wrong), key=lambda mark: (bool(mark.unanswered), -mark.wrong)),
        verdicts={task: dict(counts) for task, counts in verdicts.items()},
        changed=[mark for mark in marks if mark.verdict == "changed"],
        thresholds=[thresholds(task, by, pairs) for (task, by), pairs in judged.items()],
    )
    return scored, [*judgements.values()]


def labeller_of(result: Result, task: str) -> str:
    made = result.details.origin.get(task) or result.details
    model, recipe = made.model, made.recipe
    return f"{model.name}{f' ({model.revision[:7]})' if model.revision else ''}, {recipe.name} ({recipe.hash[:7]})"


def luck(hits: int, tries: int, chance: float) -> float:
    """The binomial probability of at least so many hits."""
    return float(bdtrc(hits - 1, tries, chance)) if hits else 1.0


def _task(reference: Reference, candidates: set[str], usual: str) -> str:
    """For a reference that names none."""
    if len(candidates) > 1 and usual not in candidates:
        raise ConfigError(
            f"the reference on line {reference.line} could be about {' or '.join(sorted(candidates))}; "
            "name one in a `task` column"
        )
    return next(iter(candidates)) if len(candidates) == 1 else usual


def _answer(mark: Grade, outcome: Outcome | None, task: str) -> Any:
    if not isinstance(outcome, Result):
        mark.unanswered = "no_outcome" if outcome is None else outcome.error.code
    elif outcome.details.skipped or task not in outcome.answers:
        mark.unanswered = f"skipped: {outcome.details.skipped}" if outcome.details.skipped else "task_not_run"
    else:
        return "" if outcome.answers[task] is None else outcome.answers[task]
    return None


def _mark_category(mark: Grade, task: str, answer: Any) -> bool:
    mark.answered = category_of(answer)
    if answer is not None and mark.answered is None:
        raise ConfigError(
            f"the reference on line {mark.line} gives a category, but the task {task!r} has none; "
            "give the category a row of its own"
        )
    mark.wrong += mark.answered != mark.expected
    return mark.answered == mark.expected


def _mark_facts(mark: Grade, reference: Reference, answer: Any, tally: FactScore) -> bool:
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
    return not wrong


def _mark_events(
    mark: Grade, expected: Sequence[Event], task: str, answer: Any, tally: EventScore, names: set[str]
) -> bool:
    if not is_timed(listed := answer or []):
        raise ConfigError(
            f"the reference on line {mark.line} gives events, but the task {task!r} has none; "
            "name the right one in a `task` column"
        )
    mark.events = tally.add(expected, [Event(**each) for each in listed], names)
    mark.wrong += (wrong := len(mark.events) or int(answer is None))
    return not wrong


def _mark_verdict(mark: Grade, reference: Reference, answer: Any) -> str:
    mark.verdict = "unanswered"
    if answer is not None:
        mark.text = label_of(answer)
        listed = {levelled(text): "right" for text in reference.right_answers}
        listed |= {levelled(text): "wrong" for text in reference.wrong_answers}
        false = set(map(levelled, reference.false_sentences))
        mark.false_sentences = [one for one in sentences(mark.text) if levelled(one) in false] if false else []
        mark.verdict = listed.get(levelled(mark.text), "wrong" if mark.false_sentences else "changed")
    mark.wrong += mark.verdict in ("wrong", "unanswered")
    return mark.verdict


def _category_score(marks: Sequence[Grade]) -> CategoryScore:
    expected = _counted(mark.expected for mark in marks)
    right = sum(mark.answered == mark.expected for mark in marks)
    chance = max((count for name, count in expected.items() if name != ANOTHER), default=1) / len(marks)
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
