"""What references say of a set that is being packed: which clips to leave out, and how wrong the rest are."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from clipmill.labels.reading import Labels
from clipmill.progress import warn
from clipmill.quality.evaluation.estimates import doubt, estimate
from clipmill.quality.evaluation.interval import Interval
from clipmill.quality.evaluation.matching import match, selected
from clipmill.quality.evaluation.references import Reference, read_references
from clipmill.quality.evaluation.scoring import judge
from clipmill.schema.result import Result


class ReviewedSet:
    """`text_tasks` names the tasks that a clip's text is made from. Raises ConfigError."""

    def __init__(self, labels: Labels, references: Path, text_tasks: Callable[[Result], Iterable[str]]) -> None:
        self._labels, self._references = labels, read_references(references, None, warn)
        chosen = selected(self._references, labels, labels.name)
        found = match(chosen, labels)

        def verdicts(references: Sequence[Reference]) -> dict[tuple[str, str], bool | None]:
            return {(one.job_id, one.task): one.right for one in judge(references, found)[1]}

        self._right, self._sampled = verdicts(chosen), verdicts([one for one in chosen if not one.picked_as_example])
        self.fits = bool(self._right)
        """Whether any reference speaks of an answer of the set."""
        self.wrong = {
            one.job_id: one
            for one in found.values()
            if isinstance(one, Result) and any(self._right.get((one.job_id, task)) is False for task in text_tasks(one))
        }
        """The clips whose text is wrong, by job id."""
        labels.scratch.store("wrong_texts", zip(self.wrong), job_id=str)

    def estimate_for_card(self, rows: str) -> str:
        """As Markdown, for the job ids in `rows` less the wrong ones."""
        # Without its wrong clips the sample is no longer random, and would make any set look right.
        self._labels.scratch.view("with_wrong", f"SELECT job_id FROM {rows} UNION SELECT job_id FROM wrong_texts")
        lines = ["| Task | Wrong | 95% interval | Reviewed |", "| --- | --- | --- | --- |"]
        for task, whole in estimate(self._references, self._labels, "with_wrong").items():
            if one := self._of_the_rest(task, whole):
                name = re.sub(r"[^\w .-]", lambda found: f"&#{ord(found[0])};", task)
                lines.append(f"| {name} | {one.wrong_share:.1%} | {doubt(one)} | {one.reviewed:,} of {one.rows:,} |")
        head = "The share of wrong labels, as estimated from a reviewed random sample of the set:"
        left_out = (
            f"Clips that were left out, since their text is known to be wrong: {len(self.wrong):,}. "
            "They are not in the table, but the estimate allows for mistakes like theirs among the unreviewed clips."
        )
        return "\n".join([head, "", *lines, *(["", left_out] if self.wrong else [])])

    def _of_the_rest(self, task: str, whole: Interval) -> Interval | None:
        gone = [(job_id, task) for job_id, result in self.wrong.items() if result.answers.get(task) is not None]
        if not (rows := whole.rows - len(gone)):
            return None
        known, sampled = [*map(self._right.get, gone)], [*map(self._sampled.get, gone)]
        reviewed, wrong = whole.reviewed - len(gone) + sampled.count(None), whole.wrong - sampled.count(False)

        def rest(share: float, of_unknown: float) -> float:
            errors = share * whole.rows - known.count(False) - of_unknown * known.count(None)
            return min(max(errors, wrong), rows - reviewed + wrong) / rows

        share, low, high = rest(whole.wrong_share, whole.wrong_share), rest(whole.low, 1), rest(whole.high, 0)
        return replace(whole, wrong_share=share, low=low, high=high, rows=rows, reviewed=reviewed, wrong=wrong)
