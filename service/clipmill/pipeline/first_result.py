"""A worker that has never had a result must not turn the backlog into dead letters that are all alike."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

import structlog

from clipmill.errors import Code
from clipmill.pipeline.blame import OVERRULE
from clipmill.pipeline.progress import Progress
from clipmill.schema.failure import Failure, Outcome
from clipmill.settings.pipeline import PipelineSettings

log = structlog.get_logger()

_NAME = "a first result"
_OF_HOSTS: dict[str, str] = dict.fromkeys(
    (Code.SOURCE_UNAVAILABLE, Code.SOURCE_NOT_FOUND, Code.SOURCE_DENIED), "its network, its name servers or its mounts"
)
_SUSPECTS: dict[str, str] = {
    **_OF_HOSTS,
    Code.SOURCE_FORBIDDEN: "sources.local_roots, sources.stores or sources.allowed_networks",
    Code.UNKNOWN_TASK: "its recipe",
    Code.UNKNOWN_RECIPE: "the topic of recipes",
}


class FirstResult:
    def __init__(self, settings: PipelineSettings) -> None:
        self.outages: dict[str, str] = {}
        self._settings = settings
        self._failures = Counter[str]()
        self._seen = asyncio.Event()

    async def review(self, outcome: Outcome, progress: Progress) -> None:
        """Past a few dozen failures of one code, hold each further one until any job has a result."""
        if not isinstance(outcome, Failure):
            self.outages = {}
            self._seen.set()
        elif not self._seen.is_set():
            code, most = outcome.error.code, self._settings.max_unwitnessed_failures
            self._failures[code] += 1
            if self._failures[code] == most + 1:
                reason = (
                    f"this worker has had no result, and {most} jobs have failed as {code}: suspect "
                    f"{_SUSPECTS.get(code, 'its settings')}. The latest: {outcome.error.message}. {OVERRULE}"
                )
                self.outages = {_NAME: reason}
                log.error("failing jobs wait for a first result", reason=reason)
            if self._failures[code] > most:
                progress.wait_for(_NAME)
                # A list of dead links must still come to an end.
                left = (progress.waiting_since or 0) + self._settings.give_up_seconds - time.time()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._seen.wait(), left if code in _OF_HOSTS else None)
