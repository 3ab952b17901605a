"""What has been learnt about one clip or window so far."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from clipmill.errors import JobError
from clipmill.messages import Frames, WindowResult
from clipmill.recipes.checks import Accepted


@dataclass
class JobState:
    start_frame: int = 0
    end_frame: int = 0
    frames: Frames | None = None
    answers: dict[str, Any] = field(default_factory=dict)
    confidence: dict[str, float] = field(default_factory=dict)
    errors: list[JobError] = field(default_factory=list)  # of the tasks that have no answer
    flags: set[str] = field(default_factory=set)
    usage: Counter[str] = field(default_factory=Counter)
    timings: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    windows: list[WindowResult] = field(default_factory=list)

    def accept(self, task: str, accepted: Accepted) -> None:
        self.answers[task] = accepted.value
        self.flags.update(accepted.flags)
        if accepted.confidence is not None:
            self.confidence[task] = accepted.confidence

    def refuse(self, task: str | None, error: JobError) -> None:
        # A fresh error has no traceback, which would keep the clip's frames alive.
        self.errors.append(JobError(error.code, error.stage, error.message, task, error.answer))
