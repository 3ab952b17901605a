"""What is known of one source: a bucket, a host or a local root."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from clipmill.concurrency import Capacity, FreshResult
from clipmill.errors import Code, JobError, StoreDown
from clipmill.pipeline.progress import Progress
from clipmill.storage.source import fetch_error, origin

Trouble = JobError | StoreDown
_WITNESSES = 3
_CANDIDATES = 2000


def is_refusal(trouble: Trouble | None) -> bool:
    """Whether the source answered, and said no."""
    return isinstance(trouble, JobError) and trouble.code in (Code.SOURCE_NOT_FOUND, Code.SOURCE_DENIED)


@dataclass(eq=False)
class Outage:
    reason: str
    since: float = field(default_factory=time.time)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    not_before: float = 0  # as Retry-After asks
    no_such_host: bool = False
    waiting: int = 0
    last_wanted: float = field(default_factory=time.monotonic)
    untried: int = 0
    _candidates: deque[str] = field(default_factory=lambda: deque(maxlen=_CANDIDATES))

    def add_candidate(self, url: str) -> None:
        """Any waiting job's file may be the one to show that the source works."""
        self._candidates.appendleft(url)
        self.untried = min(self.untried + 1, _CANDIDATES)

    def take_candidates(self, most: int) -> list[str]:
        """The newest first, and then all in turn."""
        urls = [self._candidates[at] for at in range(min(most, len(self._candidates)))]
        self._candidates.rotate(-len(urls))
        self.untried = max(self.untried - len(urls), 0)
        return urls


@dataclass(eq=False)
class Attempt:
    """One try of one job. Its timeout has no deadline until the try is interrupted."""

    url: str
    progress: Progress
    timeout: asyncio.Timeout
    has_turn: bool = False


class SourceHealth:
    """A `configured` source is a store's bucket or a local root, which a worker never gives up."""

    def __init__(
        self, name: str, peek: Callable[[str], Awaitable[None]], peek_seconds: float, at_once: int, *, configured: bool
    ) -> None:
        self.name = name
        self.configured = configured
        self.remote = origin(name) is not None
        self.turns = Capacity(at_once)
        self.witnesses = deque[str](maxlen=_WITNESSES)  # files that were read, the latest first
        self.check = FreshResult(self._check_witnesses)
        self.unwitnessed = 0  # jobs that were refused while there was no witness
        self.outage: Outage | None = None
        self.outages = 0
        self.throttled = ""  # how it last asked for fewer requests
        self.attempts: set[Attempt] = set()
        self.heard_at = 0.0
        self.watched = False
        self._peek = peek
        self._peek_seconds = peek_seconds
        self._stuck: asyncio.Future[None] | None = None
        self.silence = fetch_error(Code.SOURCE_UNAVAILABLE, f"{name} has not answered in {peek_seconds:g} s")

    def add_witness(self, url: str) -> None:
        if url not in self.witnesses:
            self.witnesses.appendleft(url)

    async def peek(self, url: str) -> Trouble | None:
        """Read the start of a file, and say what went wrong: `silence` if it hung."""
        if self._stuck and not self._stuck.done():
            return self.silence
        reading = asyncio.ensure_future(self._peek(url))
        reading.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            async with asyncio.timeout(self._peek_seconds):
                await (reading if self.remote else asyncio.shield(reading))
        except TimeoutError:
            self._stuck = reading  # a read from a dead mount cannot be cancelled, and each would keep a thread
            return self.silence
        except (JobError, StoreDown) as trouble:
            return trouble
        return None

    async def _check_witnesses(self) -> Trouble | None:
        """One witness may have been deleted, or its link may have expired, so a refusal leads to the next."""
        for url in [*self.witnesses]:
            if not is_refusal(trouble := await self.peek(url)):
                break
        return trouble

    def interrupt(self, *, running_too: bool) -> None:
        """End the tries that wait for a turn, and perhaps the others."""
        for attempt in self.attempts:
            if (running_too or not attempt.has_turn) and not attempt.timeout.expired():
                attempt.timeout.reschedule(0)
