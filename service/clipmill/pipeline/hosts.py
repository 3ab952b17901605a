"""Remember which hosts fail, so that their jobs do not take turns at the decoders only to fail alike."""

import asyncio
import copy
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from clipmill.errors import JobError, StoreDown
from clipmill.pipeline.waiting import Backoff

# One bad file is no evidence against its host.
_URLS_TO_SUSPECT = 3
_ORIGIN = re.compile(r"(?!file:)[A-Za-z][A-Za-z0-9+.-]*://[^/?#]*")


def _host(url: str) -> str:
    """The scheme and authority. A local file's folder stands in, since one root may be missing and another not."""
    origin = _ORIGIN.match(url)
    return origin[0] if origin else url.rpartition("/")[0]


@dataclass
class _Outage:
    error: JobError | StoreDown
    began: float
    last_seen: float = 0
    next_probe: float = 0
    urls: set[str] = field(default_factory=set)
    probing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def suspect(self) -> bool:
        return isinstance(self.error, StoreDown) or len(self.urls) >= _URLS_TO_SUSPECT


class Hosts:
    """A circuit breaker for each host. A suspect host gets one job at a time, and the others share its verdict."""

    def __init__(self, backoff: Backoff, attempts: int) -> None:
        self._backoff = backoff
        self._patience = sum(backoff.delay(failures) for failures in range(1, attempts))
        self._outages: dict[str, _Outage] = {}

    @asynccontextmanager
    async def visit(self, url: str) -> AsyncIterator[bool]:
        """Yields whether this visit probes a suspect host. Raises the host's last error while that is fresh."""
        while (outage := self._outage(url)) and outage.suspect:
            async with outage.probing:
                if outage is self._outage(url):
                    if time.monotonic() < outage.next_probe:
                        raise copy.copy(outage.error)
                    yield True
                    return
        yield False

    def suspect(self, url: str) -> bool:
        outage = self._outage(url)
        return outage is not None and outage.suspect

    def stays_down(self, url: str) -> bool:
        """Whether the host has failed for as long as one job's retries last."""
        outage = self._outage(url)
        return outage is not None and outage.suspect and outage.last_seen - outage.began >= self._patience

    def answered(self, url: str) -> None:
        self._outages.pop(_host(url), None)

    def failed(self, url: str, error: JobError | StoreDown, seconds_spent: float) -> None:
        now = time.monotonic()
        if (outage := self._outage(url)) is None or type(outage.error) is not type(error):
            self._outages = {host: known for host, known in self._outages.items() if self._current(known)}
            outage = self._outages[_host(url)] = _Outage(error, began=now)
        outage.error, outage.last_seen = copy.copy(error), now
        # A host that fails slowly is probed less often, since each probe holds a decoder.
        outage.next_probe = now + min(max(self._backoff.first, 4 * seconds_spent), self._backoff.longest)
        if len(outage.urls) < _URLS_TO_SUSPECT:
            outage.urls.add(url)

    @property
    def stores_down(self) -> int:
        return sum(isinstance(known.error, StoreDown) and self._current(known) for known in [*self._outages.values()])

    def _outage(self, url: str) -> _Outage | None:
        outage = self._outages.get(_host(url))
        return outage if outage and self._current(outage) else None

    def _current(self, outage: _Outage) -> bool:
        return outage.probing.locked() or time.monotonic() - outage.last_seen < 4 * self._backoff.longest
