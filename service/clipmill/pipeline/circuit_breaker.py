"""Bound each host's jobs, and remember which hosts fail, so that their jobs are not all sent only to fail alike."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from clipmill.concurrency import Backoff
from clipmill.errors import Code, JobError, Stage, StoreDown
from clipmill.storage.capacity import Capacity
from clipmill.storage.source import origin

# One bad file is no evidence against its host, however often it is retried.
_JOBS_TO_SUSPECT = 3
# Enough to hide a distant store's latency.
_MOST_AHEAD = 64


def _host(url: str) -> str:
    """The scheme and authority. A local file's folder stands in, since one root may be missing and another not."""
    return origin(url) or url.rpartition("/")[0]


class HostDown(JobError):
    """A job's host has been down for so long that the job is not tried again."""


@dataclass
class _Outage:
    """A host's failures since it last answered."""

    began: float
    of_store: bool = False
    reason: str = ""
    jobs: int = 0  # that failed their first try
    lasted: float = 0  # until the latest of those
    last_seen: float = 0
    next_probe: float = 0
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def suspect(self) -> bool:
        return self.of_store or self.jobs >= _JOBS_TO_SUSPECT


class CircuitBreaker:
    """A circuit breaker for each host. A suspect host's jobs take turns, until it answers or is given up.

    A remote host gets `at_once` jobs at first and after a failure, and one more with each that it answers.
    """

    def __init__(self, backoff: Backoff, attempts: int, at_once: int) -> None:
        self._at_once = at_once
        self._in_flight = WeakValueDictionary[str, Capacity]()
        self._backoff = backoff
        self._patience = sum(backoff.delay(failures) for failures in range(1, attempts))
        self._outages: dict[str, _Outage] = {}

    @asynccontextmanager
    async def attempt(self, url: str, *, first_try: bool = True) -> AsyncIterator[None]:
        """Wait for the host's turn, and note how the block ends. Raises HostDown between the probes of one given up."""
        async with self._turn(url):
            began = time.monotonic()
            try:
                yield
            except (JobError, StoreDown) as error:
                if isinstance(error, StoreDown) or error.code == Code.SOURCE_UNAVAILABLE:
                    self._failed(url, error, time.monotonic() - began, first_try)
                else:
                    self._answered(url)
                raise
            self._answered(url)

    @asynccontextmanager
    async def _turn(self, url: str) -> AsyncIterator[None]:
        while True:
            if (outage := self._outage(url)) and outage.suspect:
                async with outage.turn:
                    await self._wait_for_probe(url, outage)
                    if outage is self._outage(url):
                        yield
                        return
            elif host := origin(url):
                in_flight = self._in_flight.setdefault(host, Capacity(self._at_once))
                await in_flight.take(1)
                try:
                    if not self.suspect(url):  # it may have become so during the wait
                        yield
                        return
                finally:
                    in_flight.give_back(1)
            else:
                yield
                return

    async def _wait_for_probe(self, url: str, outage: _Outage) -> None:
        while outage is self._outage(url) and (wait := outage.next_probe - time.monotonic()) > 0:
            if not outage.of_store and outage.lasted >= self._patience:
                message = f"every job of this host has failed for {outage.lasted:.0f} s. The latest: {outage.reason}"
                raise HostDown(Code.SOURCE_UNAVAILABLE, Stage.FETCH, message)
            await asyncio.sleep(min(wait, self._backoff.first))

    def suspect(self, url: str) -> bool:
        outage = self._outage(url)
        return outage is not None and outage.suspect

    def _answered(self, url: str) -> None:
        self._outages.pop(host := _host(url), None)
        if in_flight := self._in_flight.get(host):
            in_flight.limit = min(in_flight.limit + 1, self._at_once + _MOST_AHEAD)

    def _failed(self, url: str, error: JobError | StoreDown, seconds_spent: float, first_try: bool) -> None:
        if in_flight := self._in_flight.get(_host(url)):
            in_flight.limit = self._at_once
        now, of_store = time.monotonic(), isinstance(error, StoreDown)
        if (outage := self._outage(url)) is None or outage.of_store != of_store:
            self._outages = {host: known for host, known in self._outages.items() if self._current(known)}
            outage = self._outages[_host(url)] = _Outage(now, of_store)
        outage.reason, outage.last_seen = str(error), now
        # A host that fails slowly is probed less often.
        outage.next_probe = now + min(max(self._backoff.first, 4 * seconds_spent), self._backoff.longest)
        if first_try:
            outage.jobs, outage.lasted = outage.jobs + 1, now - outage.began

    @property
    def stores_down(self) -> int:
        return sum(known.of_store and self._current(known) for known in [*self._outages.values()])

    def _outage(self, url: str) -> _Outage | None:
        outage = self._outages.get(_host(url))
        return outage if outage and self._current(outage) else None

    def _current(self, outage: _Outage) -> bool:
        return outage.turn.locked() or time.monotonic() - outage.last_seen < 4 * self._backoff.longest
