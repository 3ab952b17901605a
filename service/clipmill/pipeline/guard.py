"""The rule of blame: a job fails only on evidence that what failed it works for others, or when waiting is given up.

The evidence is a witness: for a source, a file that was read from it; for the decoders and the engine, the canary.
"""

import asyncio
import math
import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from itertools import islice
from pathlib import PurePath
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import structlog
from cachetools import LRUCache

from clipmill.concurrency import Backoff, FreshResult
from clipmill.errors import Code, JobError, StoreDown
from clipmill.pipeline.circuit_breaker import CircuitBreaker
from clipmill.pipeline.progress import Load, Progress, Step, count_steps
from clipmill.pipeline.source_health import SourceHealth, Trouble, is_refusal
from clipmill.redact import redact_url
from clipmill.schema.failure import Failure
from clipmill.settings import Settings
from clipmill.storage.local import EmptyFolder, local_path, mount_points
from clipmill.storage.remote import ScratchFull
from clipmill.storage.source import STALL_SECONDS, NoSuchFile, NoSuchHost, Throttled, fetch_error, origin
from clipmill.video import DecoderPool

log = structlog.get_logger()
_T = TypeVar("_T")
Canary = Callable[[], Coroutine[Any, Any, None]]

_KEPT_SOURCES = 4096
_MOST_NAMED = 20
_NAMED_SECONDS = 60  # after its last job, which may only be on its way through the deferred topic
# An outage may end between a job's failure and the test of the witness, so once is not enough.
_REFUSALS_TO_BLAME = 2
_ASK_THE_CANARY = {
    Code.ANSWER_INVALID, Code.ENGINE_ERROR, Code.REQUEST_REJECTED,
    Code.DECODER_CRASHED, Code.DECODE_TIMEOUT, Code.INTERNAL_ERROR,
}  # fmt: skip
# A wrong setting can fail every job with one of these codes, and still pass the canary.
_OF_HOSTS = (Code.SOURCE_UNAVAILABLE, Code.SOURCE_NOT_FOUND, Code.SOURCE_DENIED)
_SUSPECTS: dict[str, str] = {
    **dict.fromkeys(_OF_HOSTS, "the network or the mounts"),
    **dict.fromkeys((Code.UNKNOWN_TASK, Code.UNKNOWN_RECIPE), "the recipe or the model"),
    Code.SOURCE_FORBIDDEN: "sources.local_roots, sources.stores or sources.allowed_networks",
    Code.REQUEST_REJECTED: "the engine's limits",
}


class Guard:
    """With `attended`, a person reads each failure, so a refusal is final at once and most waits are short."""

    def __init__(self, pool: DecoderPool, settings: Settings, canary: Canary | None, *, attended: bool) -> None:
        self._pool, self._sources, self._settings = pool, settings.sources, settings.pipeline
        self._canary = FreshResult(canary) if canary and settings.pipeline.canary else None
        self._attended = attended
        self._backoff = Backoff(settings.pipeline.backoff_seconds)
        self._roots = {os.path.abspath(root) for root in settings.sources.local_roots}  # noqa: PTH100
        # A mount can fail while the rest of its root works, so it is a source of its own.
        self._roots |= {mount for mount in mount_points() if any(map(PurePath(mount).is_relative_to, self._roots))}
        self._known = WeakValueDictionary[str, SourceHealth]()
        self._kept = LRUCache[str, SourceHealth](_KEPT_SOURCES)
        self._opened: dict[CircuitBreaker, None] = {}
        self._scratch = CircuitBreaker("the scratch disk", self._backoff, self._opened, configured=True)
        self._set_up = CircuitBreaker("a first result", self._backoff, self._opened, configured=False)
        self._set_up_works = attended
        self._jobs: set[Progress] = set()

    async def run(self, job: Callable[[], Awaitable[_T]], progress: Progress) -> _T:
        """The outcome of a whole job, which is a Failure only by the rule. Raises EngineDead if the canary fails."""
        self._jobs.add(progress)
        try:
            while isinstance(outcome := await job(), Failure):
                code, message = outcome.error.code, outcome.error.message
                if code in _ASK_THE_CANARY:
                    await self.check_canary()
                if (
                    self._set_up_works
                    or code not in _SUSPECTS
                    or not await self._is_one_of_many(self._set_up, progress)
                ):
                    return outcome
                if not self._set_up_works:
                    # A new worker may be left with only the jobs of a host that never returns.
                    patience = self._settings.give_up_seconds if code in _OF_HOSTS else math.inf
                    self._set_up.open(self._suspicion(message, _SUSPECTS[code]), patience)
                if not await self._set_up.wait(progress):
                    return outcome
            self._trust_set_up()
            return outcome
        finally:
            self._jobs.remove(progress)

    async def check_canary(self) -> None:
        """Raises EngineDead. Jobs that fail together share one run, which began after they failed."""
        if self._canary:
            await self._canary.get()

    async def read(self, url: str, attempt: Callable[[], Awaitable[_T]], progress: Progress) -> _T:
        """Try until it works, or fails by the job's own fault, or its source is given up. Raises JobError."""
        source = self._source_of(url)
        breaker, tries, needs_scratch = source.breaker, 0, False
        failures = Counter[object]()  # of each kind, since the last outage
        while True:
            # A source that only refuses may have met a run of bad jobs, so each new job tries it at once.
            waits = tries > 0 or bool(source.witnesses) or not self._has_failed_many(breaker)
            # Even a source that is given up gets one try from each job.
            last_try = waits and not await breaker.wait(progress, first=not tries)
            tries, is_trial = tries + 1, breaker.is_open
            try:
                async with source.turn(url, progress):
                    if is_trial:
                        await source.trial(url, progress)
                    elif breaker.is_open:
                        continue
                    value = await attempt()
            except ScratchFull as error:
                needs_scratch = True
                self._scratch.open(str(error), self._patience(self._scratch, error, witnessed=False))
                if not await self._scratch.wait(progress):
                    raise fetch_error(Code.SOURCE_UNAVAILABLE, str(error)) from None
            except (JobError, StoreDown) as error:
                code = error.code if isinstance(error, JobError) else Code.SOURCE_UNAVAILABLE
                if code != Code.SOURCE_UNAVAILABLE and (self._attended or not is_refusal(error)):
                    raise
                if isinstance(error, EmptyFolder):
                    self._roots.add(_folders(url)[: error.depth + 1][-1])
                    if self._source_of(url) is not source:
                        return await self.read(url, attempt, progress)
                if last_try:
                    raise fetch_error(code, f"{error}; waiting for {breaker.name} was given up") from None
                if await self._works_for_others(source, error, progress):
                    failures[type(error), code] += 1
                    if not await self._back_off(breaker, error, failures[type(error), code], progress):
                        raise
                else:
                    failures.clear()
            else:
                source.note_success(url)
                if needs_scratch:
                    self._scratch.close()
                return value

    def load(self, frame_bytes: int) -> Load:
        """The load of the jobs in `run`, as if there were no engine. Safe to call from any thread."""
        jobs = [*self._jobs]
        down = [each for each in [*self._opened] if each.idle_seconds < _NAMED_SECONDS and each.seconds_left() > 0]
        stores = sum(each.configured and each is not self._scratch for each in down)
        down.sort(key=lambda each: not each.configured and each is not self._set_up)
        # A source may throttle some files and serve others, so that jobs wait although it is not down.
        down += [source.breaker for job in jobs if (source := self._known.get(job.waiting_for or ""))]
        outages = {each.name: each.reason for each in down}
        return Load(count_steps(jobs), frame_bytes, True, stores, dict(islice(outages.items(), _MOST_NAMED)))

    async def close(self) -> None:
        for check in filter(None, [self._canary, *(source.check for source in self._known.values())]):
            await check.close()

    def _source_of(self, url: str) -> SourceHealth:
        if not (name := origin(redact_url(url))):
            name = next((folder for folder in _folders(url) if folder in self._roots), _folders(url)[0])
        source = self._kept[name] = self._known[name] = self._known.get(name) or self._new_source(name)
        return source

    def _new_source(self, name: str) -> SourceHealth:
        scheme, _, bucket = name.partition("://")
        stores = [each for key, each in self._sources.stores.items() if (each.scheme or key.lower()) == scheme.lower()]
        breaker = CircuitBreaker(name, self._backoff, self._opened, configured=bool(stores) or name in self._roots)
        source = SourceHealth(breaker, self._pool, min(0.8 * STALL_SECONDS, self._sources.timeout_seconds))
        source.witnesses += [
            f"{scheme}://{each.probe}" for each in stores if (each.probe or "").startswith(f"{bucket}/")
        ]
        return source

    async def _works_for_others(self, source: SourceHealth, error: Trouble, progress: Progress) -> bool:
        """Look for evidence that it does, and close or open its breaker."""
        breaker, advice = source.breaker, None
        trouble: Trouble | None = error
        if not is_refusal(error):
            source.slow_down(error)
        if isinstance(error, StoreDown):
            breaker.configured = True  # a link may lead into a root
        elif source.witnesses and not _retry_after(error):
            if not breaker.is_open:
                progress.move(Step.BACKING_OFF)
            trouble = await source.check.get()
        elif isinstance(error, NoSuchFile):
            trouble = None
            self._trust_set_up()
        elif is_refusal(error) and await self._is_one_of_many(breaker, progress) and not source.witnesses:
            advice = self._suspicion(str(error), f"the permissions, the name or the mount of {breaker.name}")
        elif is_refusal(error):
            trouble = None
        if trouble is None:
            breaker.close()
            return True
        # Witnesses that are plainly gone may have been deleted after their jobs.
        witnessed = bool(source.witnesses) and not isinstance(trouble, NoSuchFile)
        patience = self._patience(breaker, trouble, witnessed=witnessed)
        breaker.open(advice or str(trouble), patience, _retry_after(trouble))
        return False

    async def _back_off(self, breaker: CircuitBreaker, error: Trouble, failures: int, progress: Progress) -> bool:
        """Wait for the next try at a source that works for others. False if the job has had its last."""
        if is_refusal(error):
            return failures < _REFUSALS_TO_BLAME
        if isinstance(error, Throttled):
            progress.wait_for(breaker.name)
            breaker.reason = error.message
            if time.time() - (progress.waiting_since or 0) > self._patience(breaker, error, witnessed=True):
                return False
        elif failures >= self._settings.source_attempts:
            return False
        log.info("the fetch will be retried", reason=str(error))
        await self._backoff.sleep(failures)
        return True

    async def _is_one_of_many(self, breaker: CircuitBreaker, progress: Progress) -> bool:
        """A few failures are believed without a witness. Each is held for a moment, in case many more follow."""
        if progress not in breaker.unwitnessed and not self._has_failed_many(breaker):
            breaker.unwitnessed.add(progress)
            progress.move(Step.BACKING_OFF)
            await asyncio.sleep(min(2 * self._backoff.longest, 5))
        return self._has_failed_many(breaker)

    def _has_failed_many(self, breaker: CircuitBreaker) -> bool:
        return len(breaker.unwitnessed) > self._settings.max_unwitnessed_failures

    def _suspicion(self, latest: str, suspect: str) -> str:
        return (
            f"over {self._settings.max_unwitnessed_failures} jobs have failed and none has worked: suspect {suspect}. "
            f"The latest: {latest}. If the jobs really are all bad, cancel them, or let them fail with a higher "
            "CLIPMILL_PIPELINE__MAX_UNWITNESSED_FAILURES"
        )

    def _trust_set_up(self) -> None:
        self._set_up_works = True
        self._set_up.close()

    def _patience(self, breaker: CircuitBreaker, trouble: Trouble, *, witnessed: bool) -> float:
        """For how long jobs wait. What the operator has set up, the operator can mend, so that has no limit."""
        if breaker.configured and (witnessed or not (self._attended or isinstance(trouble, NoSuchFile))):
            return math.inf
        if self._attended or (isinstance(trouble, NoSuchHost) and not witnessed):
            retries = sum(map(self._backoff.delay, range(1, self._settings.source_attempts)))
            return min(retries, self._settings.give_up_seconds)
        return self._settings.give_up_seconds


def _folders(url: str) -> list[str]:
    return [*map(str, PurePath(os.path.normpath(local_path(url))).parents)] or ["/"]


def _retry_after(trouble: Trouble) -> float:
    return trouble.seconds if isinstance(trouble, Throttled) else 0
