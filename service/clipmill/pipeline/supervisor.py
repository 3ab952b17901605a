"""An engine whose troubles never become a job's: wait while it is away, and notice when it stalls."""

import asyncio
import itertools
import time
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import NoReturn

import structlog

from clipmill.clip import Answer, Clip, Request
from clipmill.concurrency import Backoff
from clipmill.engines import Engine, Model
from clipmill.engines.protocol import AdmitsClips
from clipmill.errors import EngineDead, EngineUnavailable
from clipmill.settings.pipeline import PipelineSettings

log = structlog.get_logger()
_CHECK_SECONDS = 2.0


class EngineSupervisor:
    def __init__(self, engine: Engine, settings: PipelineSettings) -> None:
        self.available = False
        self._engine = engine
        self._settings = settings
        self._backoff = Backoff(settings.backoff_seconds)
        self._waiting = 0
        self._last_sign_of_life = 0.0

    async def start(self) -> Model:
        def again(error: Exception, _: int) -> bool:
            if away := isinstance(error, EngineUnavailable):
                log.warning("waiting for the engine", reason=str(error))
            return away

        model = await self._backoff.retry(self._engine.start, again)
        self.available = True
        return model

    def admit(self, clip: Clip | None) -> AbstractAsyncContextManager[None]:
        return self._engine.admit(clip) if clip and isinstance(self._engine, AdmitsClips) else nullcontext()

    async def generate(self, request: Request) -> Answer:
        """Raises JobError or EngineDead. An engine's own passing error is retried with the request unchanged."""
        errors = itertools.count(1)

        async def attempt() -> Answer:
            try:
                answer = await self._engine.generate(request)
            except EngineUnavailable as error:
                self._went_away(error)
                raise
            self._came_back()
            if answer.finish_reason == "error" and next(errors) < self._settings.attempts:
                raise EngineUnavailable("the engine ended the answer with an error")
            return answer

        if not self._waiting:
            self._last_sign_of_life = time.monotonic()
        self._waiting += 1
        try:
            return await self._backoff.retry(attempt, lambda error, _: isinstance(error, EngineUnavailable))
        finally:
            self._waiting -= 1

    async def watch(self) -> NoReturn:
        """Raises EngineDead when the engine dies or stalls."""
        limit = self._settings.stall_seconds
        while True:
            try:
                async with asyncio.timeout(limit):
                    await self._engine.check()
                if not self._waiting:
                    self._came_back()
            except EngineUnavailable as error:
                self._went_away(error)
            except TimeoutError:
                raise EngineDead(f"the engine has stalled: no reply to a health check in {limit:g} s") from None
            if self.available and self._waiting and time.monotonic() - self._last_sign_of_life > limit:
                raise EngineDead(
                    f"the engine has stalled: {self._waiting} requests wait and none has finished in {limit:g} s "
                    "(pipeline.stall_seconds)"
                )
            await asyncio.sleep(min(_CHECK_SECONDS, limit / 4))

    def _went_away(self, error: EngineUnavailable) -> None:
        if self.available:
            log.warning("the engine is unavailable, and jobs wait", reason=str(error))
        self.available = False

    def _came_back(self) -> None:
        if not self.available:
            log.info("the engine is back")
        self.available = True
        self._last_sign_of_life = time.monotonic()
