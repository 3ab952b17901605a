"""Running totals of what vLLM's scheduler does, in a file that its process shares with the benchmark."""

import os
import tempfile
from contextlib import contextmanager

import numpy as np

SCHEDULER = "benchmarks.throughput.scheduler.CountingScheduler"
NAMES = (
    "steps", "tokens", "repeated_tokens", "preemptions", "clips_in_steps",
    "encoded_tokens", "first_encoded_tokens", "encoder_steps", "busiest_encoder_tokens",
)  # fmt: skip
_RANKS = 64
_VARIABLE = "THROUGHPUT_COUNTS"


@contextmanager
def shared():
    """Start the engine within this."""
    with tempfile.NamedTemporaryFile() as file:
        file.truncate(8 * _RANKS * len(NAMES))
        os.environ[_VARIABLE] = file.name
        yield


def by_rank():
    return np.memmap(os.environ[_VARIABLE], np.int64, "r+", shape=(_RANKS, len(NAMES)))


def read():
    return dict(zip(NAMES, by_rank().sum(0).tolist(), strict=True))
