"""Planners that misbehave, and other work to do inside a decoder process."""

import os
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from clipmill.clip import FramePlan


def crash(shape):
    os.kill(os.getpid(), signal.SIGSEGV)


def fail(text, shape):
    raise ValueError(text)


def imported_modules(video):
    return set(sys.modules)


def devour(shape):
    bytearray(2 << 30)


@dataclass(frozen=True)
class Hold:
    """Writes its process id to the file `started`, then waits until that file is gone."""

    started: Path

    def __call__(self, shape):
        self.started.with_suffix(".new").write_text(str(os.getpid()))
        self.started.with_suffix(".new").rename(self.started)
        while self.started.exists():
            time.sleep(0.01)
        return FramePlan(1, 16, 16)
