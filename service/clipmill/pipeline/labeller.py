"""One job from start to end: fetch and decode its clip, run its tasks, write its outcome."""

import asyncio
import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from operator import methodcaller

from clipmill.clip import Clip, Role, Sound, Span, Split, Window
from clipmill.concurrency import gather
from clipmill.errors import JobError
from clipmill.pipeline.loader import DecodeRequest, FrameLoader
from clipmill.pipeline.progress import Progress, Step
from clipmill.pipeline.rounds import rounds, tests_measurements, to_run
from clipmill.pipeline.state import JobState
from clipmill.pipeline.tasks import TaskRunner
from clipmill.recipes import Task
from clipmill.recipes.skip import SkipRules, first_match
from clipmill.redact import redact_url
from clipmill.schema.failure import Failure, Outcome
from clipmill.schema.result import Details, Frames, ModelName, RecipeName, Result
from clipmill.schema.timed import TimedText, as_lines
from clipmill.settings.engine import MAIN
from clipmill.video.image.measure import join_measurements

# One long clip must not crowd out the other jobs.
_WINDOWS_AT_ONCE = 4


def _rules(state: JobState) -> SkipRules:
    """There are none for one window of a clip, nor for the canary, which is there to test the engine."""
    return {} if state.window or state.is_canary else state.recipe.skip


def needs_frames(state: JobState) -> bool:
    """Without them, the clip's range must come with its sound, or with a job of a later pass."""
    hears = any(task.hears and not task.when for task in state.tasks.values())
    if (
        state.window
        or _rules(state)
        or not (hears or (state.job.answers is not None and state.job.end_frame is not None))
    ):
        return True
    tasks = to_run(state, state.tasks)
    return tests_measurements(tasks) or any(task.needs_frames for task in tasks.values())


def _skip(state: JobState) -> bool:
    """Whether a rule matches, which is noted in the state."""
    if state.measurements is not None:
        state.skipped = first_match(_rules(state), state.measurements)
    return state.skipped is not None


def _digest(answer: str | list[TimedText]) -> str:
    return hashlib.sha256((answer if isinstance(answer, str) else as_lines(answer)).encode()).hexdigest()


@dataclass(frozen=True)
class Labeller:
    loader: FrameLoader
    runner: TaskRunner

    async def label(self, state: JobState, progress: Progress) -> None:
        """Fill in the state of a job, or of one window of it. What fails is noted there too."""
        state.read_sound = partial(self._read_sound, state, progress)
        try:
            await self._label(state, progress)
        finally:
            state.read_sound = None  # or only a full garbage collection would free the state

    async def _label(self, state: JobState, progress: Progress) -> None:
        if not needs_frames(state):
            state.start_frame, state.end_frame = state.job.start_frame or 0, state.job.end_frame or 0
            state.frames = Frames(indices=[], seconds=[], width=0, height=0)
            progress.move(Step.ENGINE)
            await self.runner.run(state, None)
            return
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

    async def _read_sound(self, state: JobState, progress: Progress, start: float, seconds: float) -> Sound:
        work, whole = methodcaller("sound", state.span, start, seconds), state.span == Span()
        with state.timed("decode"):
            sound: Sound = await self.loader.run(state.job.url, work, progress, whole=whole, batch=state.batch)
        state.add_range(sound)
        progress.move(Step.ENGINE)
        return sound

    async def _label_windows(self, whole: JobState, split: Split, progress: Progress) -> None:
        """What is tested must be known of the whole clip, whose frames do not fit in memory: each round decodes."""
        if _rules(whole) or tests_measurements(whole.tasks):
            await self._each_window(whole, split, {}, progress)
            if whole.errors or _skip(whole):
                return
        for stage in rounds(whole.tasks):
            tasks = to_run(whole, stage)
            seeing = {name: task for name, task in tasks.items() if task.needs_frames}
            if seeing:
                await self._each_window(whole, split, seeing, progress)
            await self.runner.run_round(whole, {name: tasks[name] for name in tasks if name not in seeing}, {})
        if not (whole.frames or whole.errors):
            await self._each_window(whole, split, {}, progress)

    async def _each_window(self, whole: JobState, split: Split, tasks: Mapping[str, Task], progress: Progress) -> None:
        """Once a window cannot be decoded the job is lost, so those that have not begun stay empty."""
        turns, lost = asyncio.Semaphore(_WINDOWS_AT_ONCE), asyncio.Event()

        async def label(window: Window) -> JobState:
            async with turns:
                part = whole.for_window(window, tasks)
                if not lost.is_set():
                    await self.label(part, progress)
                if part.frames is None:
                    lost.set()
                return part

        parts = await gather(map(label, split.windows))
        measured = [part.measurements for part in parts if part.measurements]
        if len(measured) == len(parts):
            whole.measurements = join_measurements(measured)
        await self.runner.join_windows(whole, tasks, parts)

    def outcome(self, state: JobState) -> Outcome:
        job = state.job
        answers = {name: state.answers[name] for name in state.tasks if name in state.answers and not state.skipped}
        if state.errors:
            texts = {name: each for name, each in answers.items() if state.tasks[name].kind.role is not Role.EMBED}
            return Failure.of(job, state.errors[0], {name: each for name, each in texts.items() if each is not None})
        answers = {name: each for name, each in answers.items() if job.tasks is None or name in job.tasks}
        done = {name: state.tasks[name] for name, each in answers.items() if each is not None}
        # A text that was only checked stays the answer of the pass that wrote it.
        same = {name for name in state.given.keys() & done if answers[name] == (job.answers or {}).get(name)}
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
                model=self._named(state.recipe.first_model),
                models={name: self._named(name) for name in sorted(state.asked - {MAIN})},
                written_by={
                    name: self._named(task.writer).name
                    for name, task in done.items()
                    if (task.model or task.verify) and name not in state.given
                },
                embedded_by={
                    name: self._named(task.writer) for name, task in done.items() if task.kind.role is Role.EMBED
                },
                scores={name: state.scores[name] for name in done if name in state.scores},
                checked_by={name: self._named(task.checker).name for name, task in done.items() if task.checker},
                checked_text={name: _digest(answers[name]) for name in sorted(same)},
                recipe=RecipeName(name=state.recipe.name, hash=state.recipe.hash),
                windows=state.windows,
                video=state.video,
                measurements=state.measurements,
                claims=state.claims,
                skipped=state.skipped,
                labelled_at=datetime.now(UTC).isoformat(timespec="milliseconds"),
            ),
            **{name: answer for name, answer in answers.items() if name not in same},
        )

    def _named(self, name: str) -> ModelName:
        model = self.runner.engines[name].model
        return ModelName(name=model.name, revision=model.revision)
