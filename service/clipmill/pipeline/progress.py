"""Where each job in flight stands."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Step(StrEnum):
    BATCHING = "batching"
    FETCHING = "fetching"
    WAITING_FOR_MEMORY = "waiting_for_memory"
    DECODING = "decoding"  # or waiting for a decoder
    ENGINE = "engine"
    BACKING_OFF = "backing_off"


@dataclass(frozen=True)
class ModelLoad:
    available: bool
    tokens: int  # of all prompts and answers so far


@dataclass(frozen=True)
class Load:
    """The pipeline at one moment."""

    jobs: dict[str, int]  # by step
    frame_bytes: int
    engine_available: bool
    stores_down: int
    outages: Mapping[str, str] = field(default_factory=dict)
    """What jobs are waiting for, such as a store or the engine, each with the reason in a sentence."""
    models: Mapping[str, ModelLoad] = field(default_factory=dict)

    @property
    def waiting(self) -> int:
        """The jobs that only wait for a retry, and hold no frames, decoder or place in the engine."""
        return self.jobs[Step.BACKING_OFF]

    @property
    def blocked(self) -> bool:
        """Whether every job in flight waits for the engine or a store to come back."""
        return not self.engine_available or (self.stores_down > 0 and 0 < self.waiting == sum(self.jobs.values()))


@dataclass(eq=False)
class Progress:
    """Where one job stands."""

    step: Step = Step.BATCHING
    waiting_for: str | None = None
    """The source whose outage the job is waiting out, if any. Such a job may be cancelled and deferred."""
    waiting_since: float | None = None
    """When the job first had to wait for an outage, by the wall clock. It outlasts a deferral."""
    submitted_at: float = field(default_factory=time.time)
    """By the wall clock. No copy of its file from before then is used."""

    def move(self, step: Step) -> None:
        self.step, self.waiting_for = step, None

    def wait_for(self, source: str) -> None:
        self.step, self.waiting_for, self.waiting_since = Step.BACKING_OFF, source, self.waiting_since or time.time()


def count_steps(jobs: Iterable[Progress]) -> dict[str, int]:
    return dict.fromkeys(Step, 0) | Counter(progress.step for progress in jobs)
