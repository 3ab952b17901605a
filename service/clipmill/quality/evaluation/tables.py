"""Print a score or a comparison for a person. Answers and labels are text, never markup or terminal codes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from clipmill.quality.evaluation.answers import text_of
from clipmill.quality.evaluation.comparing import Comparison
from clipmill.quality.evaluation.estimates import Estimate, doubt, span
from clipmill.quality.evaluation.events import LEAST_OVERLAP, Event, EventScore
from clipmill.quality.evaluation.scoring import CategoryScore, Grade, Score
from clipmill.quality.evaluation.thresholds import Thresholds
from clipmill.schema.timed import is_timed

_LONGEST_TEXT = 1500
_WIDEST_MATRIX = 8
_VERDICTS = ("right", "wrong", "changed", "unanswered")


def print_score(score: Score, worst: int, *, thresholds: bool) -> None:
    print(f"{score.references:,} references; {sum(score.unanswered.values()):,} without an answer", end="")
    print(f" ({_counts(score.unanswered)}), which count as wrong" if score.unanswered else "")
    if score.labelled_by:
        print(f"labelled by {_counts(score.labelled_by)}")
    _table(
        ["Category of", "Right", "Accuracy", "Chance", "p"],
        (
            [task, f"{of.right:,} of {of.total:,}", f"{of.accuracy:.1%}", f"{of.chance:.1%}", _probability(of.luck)]
            for task, of in score.categories.items()
        ),
    )
    if score.categories:
        print("Chance is what the best constant answer scores; p is the probability of doing this well by chance.")
    _table(
        ["Facts in", "Right", "Share", "Missed", "Forbidden", "No answer"],
        (
            [
                task,
                f"{of.right:,} of {of.total:,}",
                f"{of.right / of.total:.1%}",
                of.missed,
                of.forbidden,
                of.unanswered,
            ]
            for task, of in score.facts.items()
        ),
    )
    _table(
        ["Events of", "Expected", "Answered", "Matched", "Misnamed", "F1", "Boundary error"],
        (
            [task, of.expected, of.answered, of.matched, of.misnamed, f"{of.f1:.2f}", _boundary_error(of)]
            for task, of in score.events.items()
        ),
    )
    if score.events:
        print(f"Two events match if they share at least {LEAST_OVERLAP:.0%} of the time that either covers.")
    _table(
        ["Reviewed answers of", "Right", "Wrong", "Changed", "No answer"],
        ([task, *(of.get(verdict, 0) for verdict in _VERDICTS)] for task, of in score.verdicts.items()),
    )
    if score.changed:
        print("A changed answer is not one that was reviewed, and counts neither way.")
    for of_signal in score.thresholds if thresholds else ():
        _thresholds(of_signal)
    for task, of_task in score.categories.items():
        if of_task.right < of_task.total:
            _confusion(task, of_task)
    _worst("mistakes", [_mistake(mark) for mark in score.mistakes[:worst]], len(score.mistakes))


def print_estimates(estimates: Mapping[str, Estimate]) -> None:
    for task, of in estimates.items():
        print(f"\n{_shown(task)}: {_share(of)}")
        if of.changed:
            print(f"{of.changed:,} sampled answers have changed since, which widens it. Review them in a new report.")
        _table(
            [f"Least {of.by}", "Keeps", "Wrong among kept", "95% interval", "Reviewed"],
            (
                [step.threshold, f"{step.kept_share:.1%}"]
                + (
                    [f"{kept.wrong_share:.1%}", doubt(kept), kept.reviewed]
                    if (kept := step.estimate)
                    else ["·", "·", 0]
                )
                for step in of.thresholds
            ),
        )


def _share(of: Estimate) -> str:
    if of.reviewed == of.rows:
        reviewed = "the only answer was" if of.rows == 1 else f"all {of.rows:,} answers were"
        return f"{reviewed} reviewed, and {of.wrong:,} {'is' if of.wrong == 1 else 'are'} wrong ({of.wrong_share:.1%})."
    more = f" About {of.more_to_halve:,} more reviews would halve the interval." if of.more_to_halve else ""
    return (
        f"{span(of)} of {of.rows:,} answers are wrong (95% interval), most likely {of.wrong_share:.1%}.\n"
        f"{of.wrong:,} of the {of.reviewed:,} reviewed were wrong.{more}"
    )


def print_comparison(comparison: Comparison, worst: Iterable[Mapping[str, Any]]) -> None:
    print(f"{comparison.jobs:,} jobs; {comparison.in_both:,} are in both runs, and {comparison.differing:,} differ")
    for name, run in (("before", comparison.before), ("after", comparison.after)):
        print(f"{name}: {_counts(run['labelled_by']) or 'no results'}")
    before, after = _figures(comparison.before), _figures(comparison.after)
    _table(["", "Before", "After"], ([name, before.get(name, 0), after.get(name, 0)] for name in before | after))
    _table(
        ["Task", "Compared", "Changed", "New category"],
        ([task, *of.values()] for task, of in comparison.tasks.items()),
    )
    if verdict := comparison.verdict:
        print(f"\nBy the references, jobs that got better: {verdict['better']:,}; worse: {verdict['worse']:,}.")
        print(f"The probability of so uneven a split between equally good runs: {_probability(verdict['luck'])}.")
    _worst("differences", [_difference(**one) for one in worst], comparison.differing)


def _thresholds(of: Thresholds) -> None:
    rows = []
    for step in of.steps:
        kept = step.right_kept + of.wrong - step.wrong_caught
        parts = [(kept, of.right + of.wrong), (step.right_kept, of.right), (step.wrong_caught, of.wrong)]
        rows.append([step.threshold, *(_part(*part) for part in parts), _part(step.right_kept, kept)])
    _table([f"{of.task}: least {of.by}", "Keeps", "Right kept", "Wrong caught", "Right among kept"], rows)


def _boundary_error(of: EventScore) -> str:
    return "·" if of.boundary_error_seconds is None else f"{of.boundary_error_seconds:.2f} s"


def _part(count: int, total: int) -> str:
    return f"{count:,} of {total:,} ({count / total:.0%})" if total else "·"


def _confusion(task: str, score: CategoryScore) -> None:
    names = list(dict.fromkeys([*score.confusion, *(name for row in score.confusion.values() for name in row)]))
    rows = {name: [*map(row.get, names), score.unanswered.get(name)] for name, row in score.confusion.items()}
    if len(names) > _WIDEST_MATRIX:
        _table(
            [f"{task}: reference", "Answers"],
            (
                [name, _counts({key: count for key, count in zip([*names, "no answer"], row, strict=True) if count})]
                for name, row in rows.items()
            ),
        )
    else:
        columns = [*names, "no answer"] if score.unanswered else names
        _table(
            [f"{task}: reference ↓ answer →", *columns],
            ([name, *(count or "·" for count in row[: len(columns)])] for name, row in rows.items()),
        )


def _mistake(mark: Grade) -> list[str]:
    lines = [mark.heading]
    if mark.unanswered:
        lines.append(f"no answer: {mark.unanswered}")
    if mark.answered not in (None, mark.expected):
        lines.append(f"is {mark.expected!r}, answered {mark.answered!r}")
    for verb, facts in (("misses", mark.missed), ("must not mention", mark.forbidden)):
        lines += [f"{verb} {', '.join(map(repr, facts))}"] if facts else []
    lines += [] if mark.unanswered else mark.events
    if marked := mark.verdict == "wrong":
        lines += ["was marked wrong", *(f"is false in: {sentence}" for sentence in mark.false_sentences)]
    return [*lines, f"> {mark.text}"] if mark.missed or mark.forbidden or marked else lines


def _difference(job_id: str, url: str | None, before: str, after: str, worse_by: int, changes: Any) -> list[str]:
    lines = [f"{job_id}  {url or ''}"]
    if worse_by:
        lines.append(f"{'worse' if worse_by > 0 else 'better'} by {abs(worse_by)} against the references")
    if before != after:
        lines.append(f"{before} → {after}")
    for change in changes:
        how = "a new category" if change["new_category"] else f"{change['distance']:.0%} of the words differ"
        lines += [f"{change['task']}: {how}", f"  - {_said(change['before'])}", f"  + {_said(change['after'])}"]
    return lines


def _said(answer: Any) -> str:
    return "; ".join(str(Event(**each)) for each in answer) if is_timed(answer) else text_of(answer)


def _figures(run: Mapping[str, Any]) -> dict[str, object]:
    kinds = {"answers to": "tasks", "skipped by": "skipped", "failed with": "failures", "flagged": "flags"}
    figures = {"results": run["results"]}
    figures |= {f"{kind} {name}": count for kind, key in kinds.items() for name, count in run[key].items()}
    if score := run["score"]:
        figures |= {f"accuracy of {task}": f"{of.accuracy:.1%}" for task, of in score.categories.items()}
        figures |= {f"facts right in {task}": f"{of.right / of.total:.1%}" for task, of in score.facts.items()}
        figures |= {f"F1 of {task}": f"{of.f1:.2f}" for task, of in score.events.items()}
        figures |= {f"boundary error of {task}": _boundary_error(of) for task, of in score.events.items()}
        figures |= {f"reviewed {task}: {name}": n for task, of in score.verdicts.items() for name, n in of.items()}
    return figures


def _worst(kind: str, entries: Sequence[Sequence[str]], total: int) -> None:
    if entries:
        print(f"\nThe worst {kind}, {len(entries):,} of {total:,}:")
    for heading, *lines in entries:
        print("\n".join(["", _shown(heading), *(f"  {_shown(line)}" for line in lines)]))


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, heading in enumerate(headings):
        table.add_column(_shown(heading), justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else _shown(str(cell)) for cell in row))
    if table.row_count:
        console = Console(markup=False, emoji=False, highlight=False)
        console.width = console.width if console.is_terminal else 160
        console.print("", table)


def _counts(counts: Mapping[str, int]) -> str:
    return "; ".join(f"{_shown(name)}: {count:,}" for name, count in counts.items())


def _probability(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def _shown(text: str) -> str:
    cut = text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"
    return "".join(letter if letter.isprintable() else " " for letter in cut)
