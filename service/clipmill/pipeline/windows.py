"""Join the answers for a long clip's windows into answers for the whole."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from clipmill.concurrency import gather
from clipmill.errors import JobError
from clipmill.pipeline.budget import SEPARATOR_TOKENS, spare_tokens
from clipmill.pipeline.state import JobState
from clipmill.pipeline.tasks import TaskRunner
from clipmill.pipeline.verifier import Verifier, nothing_left
from clipmill.recipes import Task
from clipmill.recipes.checks import Accepted
from clipmill.recipes.task import quote_answer


@dataclass(frozen=True)
class _Part:
    """One task's answer for a part of the clip."""

    start: float
    end: float
    answer: Accepted

    @property
    def quoted(self) -> str:
        return quote_answer(f"From {self.start:.1f} to {self.end:.1f} seconds", self.answer.value)


async def join_windows(runner: TaskRunner, whole: JobState, windows: Sequence[JobState]) -> None:
    async def join(name: str, task: Task) -> None:
        try:
            if answer := await _joined(runner, whole, name, task, windows):
                whole.add_answer(name, answer)
        except JobError as error:
            whole.add_error(name, error)

    for window in windows:
        whole.add_window(window)
    with whole.timed("engine"):
        await gather(join(name, task) for name, task in whole.tasks.items() if task.needs_frames)


async def _joined(
    runner: TaskRunner, whole: JobState, name: str, task: Task, windows: Sequence[JobState]
) -> Accepted | None:
    """None if a window failed. One whose every claim was dropped has no answer either, and is left out."""
    parts = [
        _Part(seen.start_seconds, seen.end_seconds, Accepted(state.answers[name], (), state.confidence.get(name)))
        for state in windows
        if (seen := state.window) and name in state.answers
    ]
    complete = len(parts) == len(windows) or not any(state.errors for state in windows)
    if task.categories and parts:
        vote = _vote(task, parts)
        # The dead letter of a clip with one unsafe window must say so, whatever became of the others.
        return vote if complete or task.categories[vote.value["primary_category"]].overrides else None
    if not complete:
        return None
    if not parts:
        if name in whole.claims:
            raise nothing_left(name)
        return None
    if task.given and task.verify:
        # The text is of the whole clip, so a claim holds if any window shows it.
        by_claim = zip(*(state.claims[name] for state in windows if name in state.claims), strict=True)
        whole.claims[name] = [max(checks, key=lambda claim: claim.support) for checks in by_claim]
        return Verifier(runner, whole, name, task, task.verify).keep_supported(parts[0].answer, whole.claims[name])
    return await _summary(runner, whole, name, task, parts)


def _vote(task: Task, parts: Sequence[_Part]) -> Accepted:
    """The category that covers most time, or one that overrides; with the sub-tags of its surest window."""
    categories = task.categories or {}
    voters: defaultdict[str, list[_Part]] = defaultdict(list)
    for part in parts:
        voters[part.answer.value["primary_category"]].append(part)
    winner = max(voters, key=lambda name: (categories[name].overrides, sum(p.end - p.start for p in voters[name])))
    surest = max((part.answer for part in voters[winner]), key=lambda answer: answer.confidence or 0)
    if categories[winner].overrides or surest.confidence is None:
        return surest
    return Accepted(surest.value, confidence=sum(part.answer.confidence or 0 for part in voters[winner]) / len(parts))


async def _summary(runner: TaskRunner, whole: JobState, name: str, task: Task, parts: Sequence[_Part]) -> Accepted:
    """Merge neighbours, as many at a time as the context holds, until one answer is left."""

    async def merge(group: Sequence[_Part]) -> _Part:
        if len(group) == 1:
            return group[0]
        answer = await runner.ask(whole, name, task, task.summary_text([part.quoted for part in group]))
        return _Part(group[0].start, group[-1].end, answer)

    room = spare_tokens(runner.model, task, task.summary_text([]))
    while len(parts) > 1:
        groups: list[list[_Part]] = [[]]
        used = 0
        for part in parts:
            cost = runner.model.count_tokens(part.quoted) + SEPARATOR_TOKENS
            if used + cost > room and len(groups[-1]) > 1:
                groups.append([])
                used = 0
            groups[-1].append(part)
            used += cost
        parts = await gather(merge(group) for group in groups)
    return parts[0].answer
