"""Order a job's tasks into rounds by their `when`, and decide which of a round's tasks run."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from clipmill.errors import Code, JobError, Stage
from clipmill.pipeline.state import JobState
from clipmill.recipes import Task
from clipmill.recipes.when import ValuePath


def rounds(tasks: Mapping[str, Task]) -> list[dict[str, Task]]:
    """A task comes a round after those that its `when` tests, and no sooner than those that it reads.

    Events are verified only when their round is over, so their readers come a round later too.
    Speech goes before the others of its round, so that no clip waits for it with a place in a model's cache.
    """
    numbers: dict[str | None, int] = {}
    found = defaultdict[tuple[int, bool], dict[str, Task]](dict)
    for name, task in tasks.items():
        tested = (numbers[path.task] + 1 for path, _ in task.conditions if path.task in numbers)
        read = (numbers[each] + tasks[each].verifies_events for each in task.reads if each in numbers)
        numbers[name] = max([0, *tested, *read])
        found[numbers[name], not task.hears][name] = task
    return [found[number] for number in sorted(found)]


def tests_measurements(tasks: Mapping[str, Task]) -> bool:
    return any(path.task is None for task in tasks.values() for path, _ in task.conditions)


def to_run(state: JobState, tasks: Mapping[str, Task]) -> dict[str, Task]:
    """Those of the tasks that are still open. One that is ruled out by what is known so far answers null."""
    open_tasks: dict[str, Task] = {}
    for name, task in tasks.items():
        if name in state.answers or not all(state.has_input(name, each) or each in open_tasks for each in task.inputs):
            continue
        try:
            if _ruled_out(state, name, task) and not state.is_canary:
                state.answers[name] = None
            else:
                open_tasks[name] = task
        except JobError as error:
            state.add_error(name, error)
    return open_tasks


def _ruled_out(state: JobState, name: str, task: Task) -> bool:
    known = state.inputs_of(name)
    if any(state.has_input(name, read) and known[read] is None for read in task.reads):
        return True
    return not all(
        condition.holds(_values(state, path, known))
        for path, condition in task.conditions
        if (state.has_input(name, path.task) if path.task else state.measurements)
    )


def _values(state: JobState, path: ValuePath, known: Mapping[str, Any]) -> list[Any]:
    if path.source == "answer":
        return path.values_in(known[path.name])
    if path.source == "measurements":
        return [getattr(state.measurements, path.name)]
    if path.source == "scores":
        return path.values_in(state.scores.get(path.name))
    if path.source == "support":
        return [min((claim.support for claim in state.claims.get(path.name, ())), default=None)]
    if state.answers[path.name] is not None and path.name not in state.confidence:
        message = f"`when` tests the confidence of {path.name!r}, and its engine gave no probabilities"
        raise JobError(Code.ANSWER_INVALID, Stage.CHECK, message)
    return [state.confidence.get(path.name)]
