"""Bound each source's jobs, hold them back while it is down, and find out when it is back."""

import asyncio
import contextvars
import itertools
import math
import os
import time
from collections.abc import AsyncIterator, Coroutine, Iterable
from contextlib import asynccontextmanager, nullcontext
from pathlib import PurePath
from typing import Any
from weakref import WeakValueDictionary

import structlog
from cachetools import LRUCache

from clipmill.concurrency import Backoff, cancel
from clipmill.pipeline.progress import Progress, Step
from clipmill.pipeline.source_health import Attempt, Outage, SourceHealth, Trouble, is_refusal
from clipmill.redact import redact_text, redact_url
from clipmill.settings import Settings
from clipmill.storage.local import local_path
from clipmill.storage.remote import SCRATCH, ScratchFull, check_scratch
from clipmill.storage.source import STALL_SECONDS, NoSuchHost, Throttled, origin
from clipmill.video import DecoderPool

log = structlog.get_logger()

# Enough to hide a distant store's latency.
_MOST_AHEAD = 64
_KEPT_SOURCES = 4096
_MOST_NAMED = 20
_FORGET_SECONDS = 1800
_LONGEST_RETRY_AFTER = 3600
# Jobs give up their slots when their source has been silent for the first time. After the second, it is checked.
_QUIET_SECONDS, _SUSPECT_SECONDS = 3, 10


class Interrupted(Exception):
    """The source went down during a try, which therefore says nothing of the job."""


class CircuitBreaker:
    """A breaker for each source. While it is open, jobs send nothing, and a probe reads the start of a few files."""

    def __init__(self, pool: DecoderPool, settings: Settings) -> None:
        self._pool = pool
        self._sources, self._pipeline = settings.sources, settings.pipeline
        self._backoff = Backoff(settings.pipeline.backoff_seconds)
        self._short_patience = sum(map(self._backoff.delay, range(1, settings.pipeline.source_attempts)))
        self._at_once = max(16, 2 * pool.processes)
        self._roots = {os.path.abspath(root) for root in settings.sources.local_roots}  # noqa: PTH100
        self._known = WeakValueDictionary[str, SourceHealth]()
        self._kept = LRUCache[str, SourceHealth](_KEPT_SOURCES)
        self._down: dict[SourceHealth, Outage] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        # A scraped list can hold thousands of dead hosts.
        self._unproven_probes = asyncio.Semaphore(64)
        self.scratch = SourceHealth(SCRATCH, self._peek_scratch, STALL_SECONDS, 1, configured=True)
        self._scratch_needed = 0

    def source_of(self, url: str) -> SourceHealth:
        if not (name := origin(redact_url(url))):
            folders = [*map(str, PurePath(os.path.normpath(local_path(url))).parents)] or ["/"]
            name = next((folder for folder in folders if folder in self._roots), folders[0])
        source = self._kept[name] = self._known.get(name) or self._new_source(name)
        return source

    def _new_source(self, name: str) -> SourceHealth:
        scheme, remote, bucket = name.partition("://")
        stores = [
            store for key, store in self._sources.stores.items() if (store.scheme or key.lower()) == scheme.lower()
        ]
        source = self._known[name] = SourceHealth(
            name,
            self._pool.peek,
            min(0.8 * STALL_SECONDS, self._sources.timeout_seconds),
            self._at_once if remote else 1 << 30,
            configured=bool(stores) or name in self._roots,
        )
        for store in stores:
            if store.probe and store.probe.startswith(f"{bucket}/"):
                source.add_witness(f"{scheme}://{store.probe}")
        return source

    @property
    def stores_down(self) -> int:
        return sum(source.configured and source is not self.scratch for source in [*self._down])

    def outages(self, waited_for: Iterable[str]) -> dict[str, str]:
        """The oldest few that have not been given up, configured sources first. Safe to call from any thread."""
        down = sorted(self._down.copy().items(), key=lambda entry: not entry[0].configured)
        current = ((source.name, outage.reason) for source, outage in down if self.patience_left(source) > 0)
        # A source may throttle some files and serve others, so that jobs wait although it is not down.
        up = (source for name in waited_for if (source := self._known.get(name)) and not source.outage)
        throttling = ((source.name, source.throttled) for source in up if source.throttled)
        return dict(itertools.islice(itertools.chain(current, throttling), _MOST_NAMED))

    async def close(self) -> None:
        await cancel(self._tasks)
        for source in [*self._known.values()]:
            await source.check.close()

    def patience_left(self, source: SourceHealth, waiting_since: float | None = None) -> float:
        """The seconds until the source is given up, for a job that has waited since then."""
        outage, now, attended = source.outage, time.time(), self._pool.read_anything
        if source.configured and (source.witnesses or not attended):
            return math.inf
        short = attended or (outage and outage.no_such_host and not source.witnesses)
        patience = min(self._short_patience if short else math.inf, self._pipeline.give_up_seconds)
        return min(waiting_since or now, outage.since if outage else now) + patience - now

    async def wait(self, source: SourceHealth, url: str, progress: Progress) -> bool:
        """Wait while the source is down. False if it is given up first."""
        while outage := source.outage:
            progress.wait_for(source.name)
            outage.add_candidate(url)
            outage.waiting += 1
            try:
                async with asyncio.timeout(_finite(self.patience_left(source, progress.waiting_since))):
                    await outage.ended.wait()
            except TimeoutError:
                return False
            finally:
                outage.waiting, outage.last_wanted = outage.waiting - 1, time.monotonic()
        return True

    @asynccontextmanager
    async def attempt(self, source: SourceHealth, url: str, progress: Progress) -> AsyncIterator[None]:
        """Wait for a turn at the source. If the block succeeds, the file is a witness. Raises Interrupted."""
        outage = source.outage
        if not source.attempts:
            source.heard_at = time.monotonic()
        if not source.watched:
            source.watched = True
            self._spawn(self._watch(source))
        if source.remote and not outage:
            progress.move(Step.FETCHING)
        attempt = Attempt(url, progress, asyncio.timeout(None))
        try:
            async with attempt.timeout:
                source.attempts.add(attempt)
                await source.turns.take(1)
                attempt.has_turn = True
                if source.remote:
                    progress.move(Step.FETCHING)
                yield
        except TimeoutError:
            if attempt.timeout.expired():
                raise Interrupted from None
            raise
        finally:
            source.attempts.discard(attempt)
            if attempt.has_turn:
                source.turns.give_back(1)
                source.heard_at = time.monotonic()
        source.add_witness(url)
        if source.remote:
            source.turns.limit = min(source.turns.limit + 1, self._at_once + _MOST_AHEAD)
        if outage:
            self._end(source, outage)

    def slow_down(self, source: SourceHealth, trouble: Trouble) -> None:
        if source.remote:
            limit = min(source.turns.limit, self._at_once)
            if isinstance(trouble, Throttled):
                limit, source.throttled = max(limit // 2, 1), trouble.message
            source.turns.limit = limit

    def trip(self, source: SourceHealth, url: str, trouble: Trouble, advice: str = "") -> None:
        """Count the source as down, since this file failed and nothing shows that others would not."""
        if isinstance(trouble, ScratchFull):
            self._scratch_needed = min(trouble.needed, self._scratch_needed if source.outage else trouble.needed)
        if (outage := source.outage) is None:
            outage = source.outage = self._down[source] = Outage(redact_text(f"{trouble}{advice}"))
            outage.add_candidate(url)
            source.outages += 1
            log.error("a source is down, and its jobs wait", source=source.name, reason=outage.reason)
            source.interrupt(running_too=trouble is source.silence)
            self._spawn(self._probe(source, outage))
        elif advice:
            outage.reason = redact_text(f"{trouble}{advice}")
        outage.no_such_host = isinstance(trouble, NoSuchHost)
        self._note_retry_after(outage, trouble)

    def _note_retry_after(self, outage: Outage, trouble: Trouble | None) -> None:
        if isinstance(trouble, Throttled):
            outage.not_before = max(outage.not_before, time.monotonic() + min(trouble.seconds, _LONGEST_RETRY_AFTER))

    def _end(self, source: SourceHealth, outage: Outage) -> None:
        if source.outage is outage:
            source.outage = None
            del self._down[source]
            outage.ended.set()
            log.info("a source is tried again", source=source.name, down_seconds=round(time.time() - outage.since))

    async def _probe(self, source: SourceHealth, outage: Outage) -> None:
        """Runs until the source is back, or no job has wanted it for a long time."""
        try:
            for rounds in itertools.count(1):
                # A source that refuses all it has been asked for may only have met a run of bad jobs.
                searching = not source.witnesses and self.suspects_all(source) and outage.untried > 0
                await self._backoff.sleep(1 if searching else min(rounds, 4) if source.configured else rounds)
                while (pause := outage.not_before - time.monotonic()) > 0:
                    await asyncio.sleep(pause)
                unwanted = not outage.waiting and time.monotonic() - outage.last_wanted > _FORGET_SECONDS
                if outage.ended.is_set() or unwanted:
                    return
                if source.witnesses:
                    urls = [source.witnesses[(rounds - 1) % len(source.witnesses)], *outage.take_candidates(1)]
                else:
                    urls = outage.take_candidates(16 if searching else 4)
                async with nullcontext() if source.configured or source.witnesses else self._unproven_probes:
                    if await self._any_works(source, outage, urls):
                        return
        finally:
            self._end(source, outage)

    async def _any_works(self, source: SourceHealth, outage: Outage, urls: list[str]) -> bool:
        async def works(url: str) -> bool:
            self._note_retry_after(outage, trouble := await source.peek(url))
            if trouble is None:
                source.add_witness(url)
            return trouble is None or (is_refusal(trouble) and not source.witnesses and not self.suspects_all(source))

        peeks = [asyncio.create_task(works(url)) for url in set(urls)]
        try:
            for peek in asyncio.as_completed(peeks):
                if await peek:
                    return True
            return False
        finally:
            await cancel(peeks)

    def suspects_all(self, source: SourceHealth) -> bool:
        """Whether the source has refused too many jobs to blame another without a witness."""
        return source.unwitnessed > self._pipeline.max_unwitnessed_failures

    async def _watch(self, source: SourceHealth) -> None:
        """Keep jobs that hang on a silent source from holding slots and decoders."""
        checked_at = 0.0
        while source.attempts:
            now = time.monotonic()
            if now - source.heard_at > _QUIET_SECONDS:
                for attempt in source.attempts:
                    if attempt.progress.step is Step.FETCHING:
                        attempt.progress.move(Step.BACKING_OFF)
            if now - source.heard_at > _SUSPECT_SECONDS and now - checked_at > STALL_SECONDS and not source.outage:
                checked_at = now
                self._spawn(self._check_silent(source, next(iter(source.attempts)).url))
            await asyncio.sleep(0.2)
        source.watched = False

    async def _check_silent(self, source: SourceHealth, url: str) -> None:
        # Without a witness, a remote try ends by its own time limit. A read from a dead mount has none.
        if (source.witnesses or not source.remote) and await source.peek([*source.witnesses, url][0]) is source.silence:
            self.trip(source, url, source.silence)

    async def _peek_scratch(self, _: str) -> None:
        await asyncio.to_thread(check_scratch, self._scratch_needed)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work, context=contextvars.Context()))
        task.add_done_callback(self._tasks.discard)


def _finite(seconds: float) -> float | None:
    return None if seconds == math.inf else seconds
