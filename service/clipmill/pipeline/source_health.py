"""One bucket, host or local root: how many jobs may read it at once, and whether it works."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from clipmill.concurrency import Capacity, FreshResult
from clipmill.errors import Code, JobError, Stage, StoreDown
from clipmill.pipeline.circuit_breaker import CircuitBreaker
from clipmill.pipeline.progress import Progress, Step
from clipmill.storage.source import Throttled, WebPage, origin
from clipmill.video import DecoderPool

Trouble = JobError | StoreDown
_WITNESSES = 3
_MOST_AHEAD = 64  # enough to hide a distant store's latency
# Jobs give up their slots when their source has been silent for the first time. After the second, it is tested.
_QUIET_SECONDS, _SUSPECT_SECONDS = 3, 10


class _Silent(JobError):
    """The source hangs."""


def is_refusal(trouble: Trouble | None) -> bool:
    """Whether the source answered, and said no."""
    refusals = (Code.SOURCE_NOT_FOUND, Code.SOURCE_DENIED)
    return isinstance(trouble, WebPage) or (isinstance(trouble, JobError) and trouble.code in refusals)


class SourceHealth:
    def __init__(self, breaker: CircuitBreaker, pool: DecoderPool, peek_seconds: float) -> None:
        self.breaker = breaker
        self.witnesses = deque[str](maxlen=_WITNESSES)  # files that were read, the latest first
        self.check = FreshResult(self._check_witnesses)
        self._remote = origin(breaker.name) is not None
        self._peek, self._peek_seconds = pool.peek, peek_seconds
        self._at_once = max(16, 2 * pool.processes)
        self._turns = Capacity(self._at_once if self._remote else 1 << 30)
        self._readers: dict[asyncio.Timeout, Progress] = {}
        self._heard_at = 0.0
        self._stuck: asyncio.Future[None] | None = None

    @asynccontextmanager
    async def turn(self, url: str, progress: Progress) -> AsyncIterator[None]:
        """Wait for a turn at the source. Raises JobError if it stops answering."""
        if not self._readers:
            self._heard_at, self._watch = time.monotonic(), asyncio.create_task(self._watch_silence(url))
        if self._remote and not self.breaker.is_open:
            progress.move(Step.FETCHING)
        self._readers[interrupt := asyncio.timeout(None)] = progress
        try:
            async with interrupt:
                await self._turns.take(1)
                try:
                    yield
                finally:
                    self._turns.give_back(1)
                    self._heard_at = time.monotonic()
        except TimeoutError:
            if interrupt.expired():
                raise self._silence() from None
            raise
        finally:
            del self._readers[interrupt]
            if not self._readers:
                self._watch.cancel()

    async def trial(self, url: str, progress: Progress) -> None:
        """Close the breaker if the start of the file can be read, or raise what went wrong."""
        if trouble := await self._look_at(url):
            raise trouble
        self.note_success(url)
        self.breaker.close()
        progress.move(Step.FETCHING)

    def note_success(self, url: str) -> None:
        if url not in self.witnesses:
            self.witnesses.appendleft(url)
        if self._remote:
            self._turns.limit = min(self._turns.limit + 1, self._at_once + _MOST_AHEAD)

    def slow_down(self, error: Trouble) -> None:
        if self._remote:
            self._turns.limit = max(min(self._turns.limit, self._at_once) // (1 + isinstance(error, Throttled)), 1)

    async def _look_at(self, url: str) -> Trouble | None:
        """Read the start of a file without a decoder, and say what went wrong."""
        if self._stuck and not self._stuck.done():
            return self._silence()
        reading = asyncio.ensure_future(self._peek(url))
        reading.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            async with asyncio.timeout(self._peek_seconds):
                await (reading if self._remote else asyncio.shield(reading))
        except TimeoutError:
            self._stuck = reading  # a read from a dead mount cannot be cancelled, and each would keep a thread
            return self._silence()
        except (JobError, StoreDown) as trouble:
            return trouble
        return None

    async def _check_witnesses(self) -> Trouble | None:
        """One witness may have been deleted, or its link may have expired, so a refusal leads to the next."""
        for url in [*self.witnesses]:
            if not is_refusal(trouble := await self._look_at(url)):
                break
        return trouble

    async def _watch_silence(self, url: str) -> None:
        """Keep jobs that hang on a silent source from holding slots and decoders."""
        test: asyncio.Task[None] | None = None
        async with asyncio.TaskGroup() as tests:
            while True:
                await asyncio.sleep(0.2)
                silence = time.monotonic() - self._heard_at
                for progress in self._readers.values():
                    if silence > _QUIET_SECONDS and progress.step is Step.FETCHING:
                        progress.move(Step.BACKING_OFF)
                # Without a witness, a remote read ends by its own time limit. One from a dead mount has none.
                if silence > _SUSPECT_SECONDS and (self.witnesses or not self._remote) and (not test or test.done()):
                    test = tests.create_task(self._interrupt_if_silent([*self.witnesses, url][0]))

    async def _interrupt_if_silent(self, url: str) -> None:
        if isinstance(await self._look_at(url), _Silent):
            for interrupt in self._readers:
                if not interrupt.expired():
                    interrupt.reschedule(0)
        await asyncio.sleep(_SUSPECT_SECONDS)

    def _silence(self) -> _Silent:
        message = f"{self.breaker.name} has not answered in {self._peek_seconds:g} s"
        return _Silent(Code.SOURCE_UNAVAILABLE, Stage.FETCH, message)
