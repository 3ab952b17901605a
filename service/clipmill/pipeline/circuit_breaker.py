"""Hold jobs back while something that they need is down. A few at a time try whether it is back."""

import asyncio
import time
from collections import OrderedDict
from itertools import islice

import structlog

from clipmill.concurrency import Backoff
from clipmill.pipeline.progress import Progress
from clipmill.redact import redact_text

log = structlog.get_logger()

_TRIALS = 4
_FORGET_SECONDS = 1800
_LONGEST_PAUSE = 3600


class CircuitBreaker:
    """It is in `opened` while it is open. A `configured` one stands for a store, a root or a disk, not for any host."""

    def __init__(self, name: str, backoff: Backoff, opened: dict["CircuitBreaker", None], *, configured: bool) -> None:
        self.name = name
        self.configured = configured
        self.reason = ""
        self.opened_at = 0.0  # by the wall clock
        self.patience = 0.0  # the seconds for which jobs wait
        self.unwitnessed: set[Progress] = set()  # the first jobs that it failed before it had served any
        self._backoff = backoff
        self._opened = opened
        self._waiting = OrderedDict[asyncio.Event, None]()
        self._timer: asyncio.TimerHandle | None = None
        self._not_before = self._wanted_at = 0.0

    @property
    def is_open(self) -> bool:
        return self in self._opened

    @property
    def idle_seconds(self) -> float:
        return 0 if self._waiting else time.monotonic() - self._wanted_at

    def seconds_left(self, waiting_since: float | None = None) -> float:
        """Until it is given up, for a job that has waited since then."""
        return min(waiting_since or self.opened_at, self.opened_at) + self.patience - time.time()

    def open(self, reason: str, patience: float, retry_after: float = 0) -> None:
        self.reason, self.patience, self._wanted_at = redact_text(reason), patience, time.monotonic()
        self._not_before = max(self._not_before, time.monotonic() + min(retry_after, _LONGEST_PAUSE))
        if not self.is_open:
            self._opened[self], self.opened_at = None, time.time()
            log.error("an outage began, and its jobs wait", waiting_for=self.name, reason=self.reason)
            self._schedule(1)

    def close(self) -> None:
        if self.is_open and self._timer:
            del self._opened[self]
            self._timer.cancel()
            self._wake(len(self._waiting))
            log.info("an outage ended", waiting_for=self.name, seconds=round(time.time() - self.opened_at))

    async def wait(self, progress: Progress, *, first: bool = False) -> bool:
        """Until it closes, or the job's turn for a trial comes. False if it is given up before."""
        if self.is_open:
            progress.wait_for(self.name)
            self._waiting[turn := asyncio.Event()] = None
            # A new job is the likeliest to show that those before it were bad.
            self._waiting.move_to_end(turn, last=not first)
            try:
                async with asyncio.timeout(min(self.seconds_left(progress.waiting_since), 1e9)):
                    await turn.wait()
            except TimeoutError:
                return False
            finally:
                del self._waiting[turn]
                self._wanted_at = time.monotonic()
        return True

    def _schedule(self, rounds: int) -> None:
        seconds = self._backoff.delay(min(rounds, 4) if self.configured else rounds)
        self._timer = asyncio.get_running_loop().call_later(seconds, self._start_trials, rounds)

    def _start_trials(self, rounds: int) -> None:
        self._schedule(rounds + 1)
        if self.idle_seconds > _FORGET_SECONDS:
            self.close()
        elif time.monotonic() >= self._not_before:
            self._wake(_TRIALS)

    def _wake(self, count: int) -> None:
        for turn in islice(self._waiting, count):
            turn.set()
