"""One job on its way through the pipeline: what it asks for, and what has been learnt so far."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from clipmill.clip import Clip, Flag, Role, Sound, Span, Split, Window
from clipmill.engines.supervisor import Outages
from clipmill.errors import JobError
from clipmill.pipeline.utterances import ReadSound
from clipmill.recipes import Recipe, Task
from clipmill.recipes.checks import Accepted
from clipmill.schema.job import Job
from clipmill.schema.result import CheckedClaim, Frames, Measurements, VideoInfo, WindowResult
from clipmill.schema.timed import during, is_timed
from clipmill.video.planner import FramePlanner


@dataclass(frozen=True)
class Claim:
    text: str
    sentence: str | None = None  # the sentence that a fact is from
    start_seconds: float | None = None  # of the event that it is from, in the whole clip
    end_seconds: float | None = None


@dataclass
class Given:
    """An answer that came with the job. It is split into claims once, for all windows."""

    value: Any
    claims: list[Claim] = field(default_factory=list)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


def _in_window(answers: Mapping[str, Any], window: Window | None) -> dict[str, Any]:
    return {
        name: during(each, window.start_seconds, window.end_seconds) if window and is_timed(each) else each
        for name, each in answers.items()
    }


@dataclass
class JobState:
    """Each window of a long clip has a state of its own, which is added to the job's when the window is done."""

    job: Job
    recipe: Recipe
    tasks: Mapping[str, Task]  # those that this job needs, in the recipe's order
    planner: FramePlanner
    span: Span
    batch: int
    window: Window | None = None
    context: str = ""  # quoted for the model
    given: dict[str, Given] = field(default_factory=dict)
    outages: defaultdict[str, Outages] = field(default_factory=lambda: defaultdict(Outages))  # by model
    is_canary: bool = False
    began: float = field(default_factory=time.monotonic)
    read_sound: ReadSound | None = None

    start_frame: int = 0
    end_frame: int = 0
    frames: Frames | None = None
    video: VideoInfo | None = None
    measurements: Measurements | None = None
    skipped: str | None = None
    claims: dict[str, list[CheckedClaim]] = field(default_factory=dict)
    answers: dict[str, Any] = field(default_factory=dict)  # also the job's own, but for those that it gives anew
    asked: set[str] = field(default_factory=set)  # the models
    confidence: dict[str, float] = field(default_factory=dict)
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    errors: list[JobError] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    answer_flags: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by task
    usage: Counter[str] = field(default_factory=Counter)
    timings: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    _windows: dict[int, WindowResult] = field(default_factory=dict)  # by first frame

    def __post_init__(self) -> None:
        if self.window is None:
            self.answers = {name: each for name, each in (self.job.answers or {}).items() if name not in self.tasks}

    def has_input(self, task: str, name: str) -> bool:
        """A task that names itself means the job's earlier answer."""
        return name == task or name in self.answers

    def inputs_of(self, task: str) -> dict[str, Any]:
        """As in the table of labels, a null does not replace an answer that the clip has."""
        had = _in_window(self.job.answers or {}, self.window)
        new = {name: each for name, each in self.answers.items() if each is not None or name not in had}
        return had | {name: each for name, each in new.items() if name != task}

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.timings[stage] += time.monotonic() - began

    def with_context(self, text: str) -> str:
        return f"{self.context}\n\n{text}" if self.context else text

    def add_range(self, decoded: Clip | Split | Sound) -> None:
        self.start_frame, self.end_frame = decoded.start_frame, decoded.end_frame
        self.video = self.video or decoded.video
        self.flags.update(decoded.flags)

    def add_decoded(self, decoded: Clip | Split) -> None:
        self.add_range(decoded)
        self.timings.update(decoded.timings)
        self.timings["queue"] = max(0, time.monotonic() - self.began - self.timings["fetch"] - self.timings["decode"])
        if isinstance(decoded, Clip):
            self.frames, self.measurements = decoded.frames, decoded.measurements
        else:
            self.flags.add(Flag.WINDOWED)

    def add_answer(self, task: str, accepted: Accepted) -> None:
        self.answers[task] = accepted.value
        self.flag_answer(task, *accepted.flags)
        if accepted.confidence is not None:
            self.confidence[task] = accepted.confidence
        if accepted.scores:
            self.scores[task] = dict(accepted.scores)

    def flag_answer(self, task: str, *flags: str) -> None:
        self.flags.update(flags)
        self.answer_flags[task].update(flags)

    def add_error(self, task: str | None, error: JobError) -> None:
        where = f"from {self.window.start_seconds:.1f} to {self.window.end_seconds:.1f} s: " if self.window else ""
        # A fresh error has no traceback, which would keep the clip's frames alive.
        self.errors.append(JobError(error.code, error.stage, where + error.message, task, error.answer))

    def for_window(self, window: Window, tasks: Mapping[str, Task] | None = None) -> "JobState":
        """It has those of the tasks that need frames, and what they read and it lacks. The rest need no window."""
        earlier = self._windows.get(window.start_frame)
        whole = {
            name: each
            for name, each in self.answers.items()
            if each is None or name not in self.tasks or name in self.given or self.tasks[name].hears
        }
        answers = _in_window(whole, window) | (earlier.answers if earlier else {})
        needed = {name for name, task in (self.tasks if tasks is None else tasks).items() if task.needs_frames}
        for name, task in reversed([*self.tasks.items()]):
            if name in needed:
                lacking = (each for each in task.reads if each not in answers)
                needed.update(each for each in lacking if not self.tasks[each].needs_frames)
        own = {name: task for name, task in self.tasks.items() if name in needed}
        span, planner = Span(window.start_frame, window.end_frame), replace(self.planner, may_split=False)
        return JobState(
            self.job, self.recipe, own, planner, span, self.batch, window, self.context, self.given, self.outages,
            answers=answers,
        )  # fmt: skip

    def add_window(self, part: "JobState") -> None:
        """Call this in time order, for each round. It adds all but the answers, which `join_windows` merges."""
        self.errors += part.errors
        if part.frames is None or part.window is None:
            return
        start, end, first = part.window.start_seconds, part.window.end_seconds, part.window.start_frame
        if first not in self._windows:
            size = {"width": part.frames.width, "height": part.frames.height}
            self.frames = self.frames or Frames(indices=[], seconds=[], **size)
            self.frames.indices += part.frames.indices
            self.frames.seconds += [round(start + seconds, 3) for seconds in part.frames.seconds]
            self._windows[first] = WindowResult(
                start_frame=first,
                end_frame=part.window.end_frame,
                start_seconds=round(start, 3),
                end_seconds=round(end, 3),
                answers={},
            )
        self.flags |= part.flags
        for name, flags in part.answer_flags.items():
            self.flag_answer(name, *flags)
        self.usage += part.usage
        self.asked |= part.asked
        for stage, seconds in part.timings.items():
            self.timings[stage] += seconds
        for name in (name for name in part.tasks if name not in self.given):
            if name in part.claims:
                place = {"window": [*self._windows].index(first)}
                self.claims.setdefault(name, []).extend(claim.model_copy(update=place) for claim in part.claims[name])
            if name in part.answers and self.tasks[name].kind.role is Role.GENERATE:  # a vector is too large
                self._windows[first].answers[name] = part.answers[name]

    @property
    def windows(self) -> list[WindowResult]:
        return [*self._windows.values()]
