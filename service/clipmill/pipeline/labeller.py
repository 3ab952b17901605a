"""One job from start to end: fetch and decode its clip, run its tasks, write its outcome."""

import asyncio
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from clipmill.clip import Clip, Split, Window
from clipmill.concurrency import gather
from clipmill.errors import JobError
from clipmill.pipeline import canary
from clipmill.pipeline.loader import DecodeRequest, FrameLoader
from clipmill.pipeline.progress import Progress, Step
from clipmill.pipeline.state import JobState
from clipmill.pipeline.tasks import TaskRunner
from clipmill.recipes.skip import SkipRules, first_match
from clipmill.redact import redact_url
from clipmill.schema.failure import Failure, Outcome
from clipmill.schema.result import Details, ModelName, RecipeName, Result
from clipmill.video.image.measure import join_measurements

# One long clip must not crowd out the other jobs.
_WINDOWS_AT_ONCE = 4


def _rules(state: JobState) -> SkipRules:
    """There are none for one window of a clip, nor for the canary, which is there to test the engine."""
    is_canary = (state.job.url, state.job.job_id) == (str(canary.CLIP), "canary")
    return {} if state.window or is_canary else state.recipe.skip


def _skip(state: JobState) -> bool:
    """Whether a rule matches, which is noted in the state."""
    if state.measurements is not None:
        state.skipped = first_match(_rules(state), state.measurements)
    return state.skipped is not None


@dataclass(frozen=True)
class Labeller:
    loader: FrameLoader
    runner: TaskRunner

    async def label(self, state: JobState, progress: Progress) -> None:
        """Fill in the state of a job, or of one window of it. What fails is noted there too."""
        request = DecodeRequest(state.job.url, state.span, state.planner, state.batch)
        try:
            async with self.loader.frames(request, progress) as decoded:
                state.add_decoded(decoded)
                if isinstance(decoded, Clip) and state.tasks and not _skip(state):
                    progress.move(Step.ENGINE)
                    await self.runner.run(state, decoded)
        except JobError as error:
            state.add_error(None, error)
            return
        if isinstance(decoded, Split):
            await self._label_windows(state, decoded, progress)

    async def _label_windows(self, whole: JobState, split: Split, progress: Progress) -> None:
        if _rules(whole):
            # The rules judge the whole clip, whose frames do not fit in memory at once. So it is decoded twice.
            parts = await self._each_window(whole, split, progress, measure_only=True)
            if whole.measurements is None or _skip(whole):
                for part in parts:
                    whole.add_window(part)
                return
        await self.runner.join_windows(whole, await self._each_window(whole, split, progress))
        await self.runner.run(whole, None)

    async def _each_window(
        self, whole: JobState, split: Split, progress: Progress, *, measure_only: bool = False
    ) -> list[JobState]:
        """Once a window cannot be decoded the job is lost, so those that have not begun stay empty."""
        turns, lost = asyncio.Semaphore(_WINDOWS_AT_ONCE), asyncio.Event()

        async def label(window: Window) -> JobState:
            async with turns:
                part = whole.for_window(window)
                if measure_only:
                    part.tasks = {}
                if not lost.is_set():
                    await self.label(part, progress)
                if part.frames is None:
                    lost.set()
                return part

        parts = await gather(map(label, split.windows))
        measured = [part.measurements for part in parts if part.measurements]
        if len(measured) == len(parts):
            whole.measurements = join_measurements(measured)
        return parts

    def outcome(self, state: JobState) -> Outcome:
        job, model = state.job, self.runner.model
        answers = {name: state.answers[name] for name in state.tasks if name in state.answers}
        if state.errors:
            return Failure.of(job, state.errors[0], answers)
        assert state.frames is not None
        timings = state.timings | {"total": time.monotonic() - state.began}
        return Result(
            job_id=job.id,
            url=redact_url(job.url),
            start_frame=state.start_frame,
            end_frame=state.end_frame,
            metadata=job.metadata,
            details=Details(
                frames=state.frames,
                flags=sorted(state.flags),
                answer_flags={name: sorted(flags) for name, flags in state.answer_flags.items() if flags},
                confidence={name: float(f"{value:.4g}") for name, value in state.confidence.items()},
                usage=dict(state.usage),
                timings={stage: round(seconds, 3) for stage, seconds in timings.items()},
                model=ModelName(name=model.name, revision=model.revision),
                recipe=RecipeName(name=state.recipe.name, hash=state.recipe.hash),
                windows=state.windows,
                video=state.video,
                measurements=state.measurements,
                claims=state.claims,
                skipped=state.skipped,
                labelled_at=datetime.now(UTC).isoformat(timespec="milliseconds"),
            ),
            **{name: answer for name, answer in answers.items() if job.tasks is None or name in job.tasks},
        )
