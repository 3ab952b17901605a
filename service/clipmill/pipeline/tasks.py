"""Run a job's tasks as one graph, and join the answers for a long clip's windows."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace

from clipmill.clip import Clip
from clipmill.concurrency import gather
from clipmill.engines.supervisor import EngineSupervisor
from clipmill.errors import JobError
from clipmill.pipeline.asking import TaskRun
from clipmill.pipeline.rounds import rounds, to_run
from clipmill.pipeline.state import JobState
from clipmill.pipeline.verifier import Verifier, nothing_left
from clipmill.recipes import Task
from clipmill.recipes.checks import Accepted
from clipmill.recipes.kinds.kind import Part


@dataclass(frozen=True)
class TaskRunner:
    """A task that fails is noted on the state and stops no other, so that a dead letter keeps what did pass."""

    engines: Mapping[str, EngineSupervisor]

    async def run(self, state: JobState, clip: Clip | None) -> None:
        """Run all its tasks. A model gives the clip a place in its cache only once some task is sure to ask it."""
        stages = [dict(state.tasks)] if state.window else rounds(state.tasks)
        views = _views(clip, stages) if clip else {}
        admitted: set[str] = set()
        async with AsyncExitStack() as admissions:
            for tasks in stages:
                tasks = tasks if state.window else to_run(state, tasks)
                if not (shown := _shown_whole(tasks.values()) & views.keys()) <= admitted:
                    # Always in one order, or two jobs could each hold the place that the other waits for.
                    await admissions.aclose()
                    with state.timed("engine"):
                        for name in sorted(admitted := shown):
                            await admissions.enter_async_context(self.engines[name].admit(views[name]))
                await self.run_round(state, tasks, views)
                if timed := [name for name, task in tasks.items() if task.verifies_events and name in state.answers]:
                    # An event's frames need a place of their own, which no job may wait for while it holds another.
                    await admissions.aclose()
                    admitted = set()
                    with state.timed("engine"):
                        await gather(self._verify_events(state, name, tasks[name], views) for name in timed)

    async def _verify_events(self, state: JobState, name: str, task: Task, views: Mapping[str, Clip]) -> None:
        _, verifier = self._runs(state, name, task, views)
        try:
            if verifier and (checked := await verifier.verify(Accepted(state.answers.pop(name)))):
                state.add_answer(name, checked)
        except JobError as error:
            state.add_error(name, error)

    async def run_round(self, state: JobState, tasks: Mapping[str, Task], views: Mapping[str, Clip]) -> None:
        """Start each task as soon as the answers that it reads are there."""
        ended = {name: asyncio.Event() for name in tasks}

        async def run(name: str, task: Task) -> None:
            for earlier in ended.keys() & {*task.reads} - {name}:
                await ended[earlier].wait()
            try:
                if all(state.has_input(name, read) for read in task.reads):
                    writer, verifier = self._runs(state, name, task, views)
                    answer = await task.kind.answer(writer if task.kind.sees_video else replace(writer, clip=None))
                    if checked := await verifier.verify(answer) if verifier and not task.verifies_events else answer:
                        state.add_answer(name, checked)
            except JobError as error:
                state.add_error(name, error)
            ended[name].set()

        with state.timed("engine"):
            await gather(run(name, task) for name, task in tasks.items())

    async def join_windows(self, whole: JobState, tasks: Mapping[str, Task], windows: Sequence[JobState]) -> None:
        async def join(name: str, task: Task) -> None:
            try:
                if answer := await _joined(*self._runs(whole, name, task, {}), windows):
                    whole.add_answer(name, answer)
            except JobError as error:
                whole.add_error(name, error)

        for window in windows:
            whole.add_window(window)
        with whole.timed("engine"):
            await gather(join(name, task) for name, task in tasks.items())

    def _runs(
        self, state: JobState, name: str, task: Task, views: Mapping[str, Clip]
    ) -> tuple[TaskRun, Verifier | None]:
        writer, judge = (
            TaskRun(self.engines[model], state, name, task, views.get(model))
            for model in (task.writer, task.checker or task.writer)
        )
        return writer, Verifier(writer, judge, task.verify) if task.verify else None


def _shown_frames(tasks: Iterable[Task]) -> set[str]:
    return {model for task in tasks for model, sees in task.models.items() if sees}


def _shown_whole(tasks: Iterable[Task]) -> set[str]:
    """Less the models that only check events."""
    return {
        model
        for task in tasks
        for model in _shown_frames([task])
        if not task.verifies_events or (model == task.writer and task.kind.sees_video)
    }


def _views(clip: Clip, stages: Sequence[Mapping[str, Task]]) -> dict[str, Clip]:
    """Each model's frames."""
    tasks = [task for stage in stages for task in stage.values()]
    in_rounds = Counter(model for stage in stages for model in _shown_whole(stage.values()))
    views = {model: clip.others.get(model, clip) for model in _shown_frames(tasks)}
    revisited = (each for each in views if in_rounds[each] > 1 or any(task.revisits_frames(each) for task in tasks))
    return views | {model: replace(views[model], revisited=True) for model in revisited}


async def _joined(run: TaskRun, verifier: Verifier | None, windows: Sequence[JobState]) -> Accepted | None:
    """None if a window failed. One whose every claim was dropped has no answer either, and is left out."""
    name, task = run.name, run.task
    parts = [
        Part(
            seen.start_seconds,
            seen.end_seconds,
            Accepted(state.answers[name], (), state.confidence.get(name)),
            (seen.end_seconds - seen.start_seconds) / len(state.frames.seconds),
        )
        for state in windows
        if (seen := state.window) and state.frames and name in state.answers
    ]
    complete = len(parts) == len(windows) or not any(state.errors for state in windows)
    if not parts:
        if complete and name in run.state.claims:
            raise nothing_left(name)
        return None
    answer = await task.kind.join(run, parts, complete=complete)
    return verifier.join(answer, windows) if answer and verifier else answer
