"""One job from start to end: decode its clip, ask its tasks, write its outcome."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from clipmill.clip import Clip, Span, Split, Window
from clipmill.concurrency import gather
from clipmill.errors import JobError
from clipmill.messages import Details, Failure, Job, ModelName, Outcome, RecipeName, Result
from clipmill.pipeline.loader import DecodeRequest, FrameLoader
from clipmill.pipeline.progress import Progress, Step
from clipmill.pipeline.state import JobState
from clipmill.pipeline.tasks import TaskRunner
from clipmill.pipeline.windows import join_windows
from clipmill.recipes import Recipe, Task
from clipmill.redact import redact_url
from clipmill.video.planner import FramePlanner

# One long clip must not crowd out the other jobs.
_WINDOWS_AT_ONCE = 4


@dataclass(frozen=True)
class Labeller:
    recipe: Recipe
    budget: FramePlanner
    loader: FrameLoader
    runner: TaskRunner

    async def label(self, job: Job, batch: int, progress: Progress) -> Outcome:
        began = time.monotonic()
        try:
            tasks = self.recipe.tasks_for(job.tasks)
            watching = {name: task for name, task in tasks.items() if not task.reads}
            state = await self._watch(DecodeRequest(job.url, Span.of(job), self.budget, batch), watching, progress)
        except JobError as error:
            return Failure.of(job, error)
        await self.runner.about_answers(state, {name: task for name, task in tasks.items() if task.reads})
        answers = {name: state.answers[name] for name in tasks if name in state.answers}
        if state.errors:
            return Failure.of(job, state.errors[0], answers)
        state.timings["total"] = time.monotonic() - began
        return Result(
            job_id=job.id,
            url=redact_url(job.url),
            start_frame=state.start_frame,
            end_frame=state.end_frame,
            metadata=job.metadata,
            details=self._details(state),
            **{name: answer for name, answer in answers.items() if job.tasks is None or name in job.tasks},
        )

    async def _watch(self, request: DecodeRequest, tasks: Mapping[str, Task], progress: Progress) -> JobState:
        requested = time.monotonic()
        async with self.loader.frames(request, progress) as decoded:
            arrived = time.monotonic()
            state = JobState(decoded.start_frame, decoded.end_frame, flags=set(decoded.flags))
            state.timings.update(decoded.timings)
            state.timings["queue"] = max(0, arrived - requested - state.timings["fetch"] - state.timings["decode"])
            if isinstance(decoded, Clip):
                progress.move(Step.ENGINE)
                state.frames = decoded.frames
                await self.runner.about_clip(state, tasks, decoded)
                state.timings["engine"] = time.monotonic() - arrived
                return state
        await join_windows(self.runner, state, tasks, await self._watch_windows(request, decoded, tasks, progress))
        return state

    async def _watch_windows(
        self, request: DecodeRequest, split: Split, tasks: Mapping[str, Task], progress: Progress
    ) -> list[tuple[Window, JobState]]:
        """Once a window cannot be decoded the job is lost, so those that have not begun get an empty state."""
        turns, lost = asyncio.Semaphore(_WINDOWS_AT_ONCE), asyncio.Event()
        budget = replace(request.budget, may_split=False)

        async def watch(window: Window) -> tuple[Window, JobState]:
            span, state = Span(window.start_frame, window.end_frame), JobState()
            async with turns:
                try:
                    if not lost.is_set():
                        state = await self._watch(replace(request, span=span, budget=budget), tasks, progress)
                except JobError as error:
                    state.refuse(None, error)
                    lost.set()
            return window, state

        return await gather(map(watch, split.windows))

    def _details(self, state: JobState) -> Details:
        assert state.frames is not None
        return Details(
            frames=state.frames,
            flags=sorted(state.flags),
            confidence={name: float(f"{value:.4g}") for name, value in state.confidence.items()},
            usage=dict(state.usage),
            timings={stage: round(seconds, 3) for stage, seconds in state.timings.items()},
            model=ModelName(name=self.runner.model.name, revision=self.runner.model.revision),
            recipe=RecipeName(name=self.recipe.name, hash=self.recipe.hash),
            windows=state.windows,
        )
