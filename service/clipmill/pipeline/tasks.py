"""Run a job's tasks as one graph, and join the answers for a long clip's windows."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from clipmill.clip import Clip
from clipmill.concurrency import gather
from clipmill.engines import Model
from clipmill.engines.supervisor import EngineSupervisor
from clipmill.errors import JobError
from clipmill.pipeline.asking import TaskRun
from clipmill.pipeline.state import JobState
from clipmill.pipeline.verifier import Verifier, nothing_left
from clipmill.recipes import Task
from clipmill.recipes.checks import Accepted
from clipmill.recipes.kinds.kind import Part


@dataclass(frozen=True)
class TaskRunner:
    """A task that fails is noted on the state and stops no other, so that a dead letter keeps what did pass."""

    engine: EngineSupervisor
    model: Model

    async def run(self, state: JobState, clip: Clip | None) -> None:
        """Start each task as soon as the answers that it reads are there. Without a clip, those that need none."""
        ended = {name: asyncio.Event() for name, task in state.tasks.items() if clip or not task.needs_frames}
        if clip and any(task.revisits_frames for task in state.tasks.values()):
            clip = replace(clip, revisited=True)

        async def run(name: str, task: Task) -> None:
            for earlier in ended.keys() & task.reads:
                await ended[earlier].wait()
            try:
                if state.answers.keys() >= set(task.reads) and (answer := await self._answer(state, name, task, clip)):
                    state.add_answer(name, answer)
            except JobError as error:
                state.add_error(name, error)
            ended[name].set()

        with state.timed("engine"):
            async with self.engine.admit(clip):
                await gather(run(name, state.tasks[name]) for name in ended)

    async def _answer(self, state: JobState, name: str, task: Task, clip: Clip | None) -> Accepted | None:
        run = TaskRun(self.engine, self.model, state, name, task, clip)
        answer = await task.kind.answer(run if task.kind.sees_video else replace(run, clip=None))
        return await Verifier(run, task.verify).verify(answer) if task.verify else answer

    async def join_windows(self, whole: JobState, windows: Sequence[JobState]) -> None:
        async def join(name: str, task: Task) -> None:
            try:
                if answer := await _joined(TaskRun(self.engine, self.model, whole, name, task), windows):
                    whole.add_answer(name, answer)
            except JobError as error:
                whole.add_error(name, error)

        for window in windows:
            whole.add_window(window)
        with whole.timed("engine"):
            await gather(join(name, task) for name, task in whole.tasks.items() if task.needs_frames)


async def _joined(run: TaskRun, windows: Sequence[JobState]) -> Accepted | None:
    """None if a window failed. One whose every claim was dropped has no answer either, and is left out."""
    name, task = run.name, run.task
    parts = [
        Part(seen.start_seconds, seen.end_seconds, Accepted(state.answers[name], (), state.confidence.get(name)))
        for state in windows
        if (seen := state.window) and name in state.answers
    ]
    complete = len(parts) == len(windows) or not any(state.errors for state in windows)
    if not parts:
        if complete and name in run.state.claims:
            raise nothing_left(name)
        return None
    answer = await task.kind.join(run, parts, complete=complete)
    return Verifier(run, task.verify).join(answer, windows) if answer and task.verify else answer
