"""Where each job in flight stands."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum


class Step(StrEnum):
    BATCHING = "batching"
    FETCHING = "fetching"
    WAITING_FOR_MEMORY = "waiting_for_memory"
    DECODING = "decoding"  # or waiting for a decoder
    ENGINE = "engine"
    BACKING_OFF = "backing_off"


@dataclass(frozen=True)
class Load:
    """The pipeline at one moment."""

    jobs: dict[str, int]  # by step
    frame_bytes: int
    engine_available: bool
    stores_down: int

    @property
    def waiting(self) -> int:
        """The jobs that only wait for a retry, and hold no frames, decoder or place in the engine."""
        return self.jobs[Step.BACKING_OFF]

    @property
    def blocked(self) -> bool:
        """Whether every job in flight waits for the engine or a store to come back."""
        return not self.engine_available or (self.stores_down > 0 and 0 < self.waiting == sum(self.jobs.values()))


class Progress:
    """One job's step, kept in step with the counts of all jobs."""

    def __init__(self, counts: dict[str, int]) -> None:
        self._counts = counts
        self._step = Step.BATCHING
        counts[self._step] += 1

    def move(self, step: Step) -> None:
        self._counts[self._step] -= 1
        self._counts[step] += 1
        self._step = step

    def finish(self) -> None:
        self._counts[self._step] -= 1


@contextmanager
def tracked(counts: dict[str, int]) -> Iterator[Progress]:
    progress = Progress(counts)
    try:
        yield progress
    finally:
        progress.finish()
