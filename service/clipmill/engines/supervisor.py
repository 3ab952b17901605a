"""An engine whose troubles never become a job's: wait while it is away, and notice when it stalls.

A request is blamed only while the engine answers a witness, which is a request about the canary's clip.
"""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import NoReturn

import structlog
from cachetools import LRUCache

from clipmill.clip import Answer, Clip, Generation, Request
from clipmill.concurrency import Backoff, Capacity, FreshResult, first_of
from clipmill.engines import Engine, Model
from clipmill.engines.protocol import AdmitsClips
from clipmill.errors import ClipmillError, Code, EngineBusy, EngineDead, EngineUnavailable, JobError, Stage
from clipmill.redact import redact_text
from clipmill.settings.engine import MAIN, about_model
from clipmill.settings.pipeline import PipelineSettings

log = structlog.get_logger()
_CHECK_SECONDS = 2.0
_EVERY_TURN = 1 << 30
# A request that was in the engine when it went away this often is sent alone, in case it is the cause.
_OUTAGES_TO_SUSPECT = 2


class ModelAway(Exception):
    """A named model is down. The job lets go of its frames, and starts again when the model is back."""


@dataclass
class Outages:
    met: int = 0
    """How often the engine went away with a request of one job in it."""


@contextmanager
def errors_about(name: str) -> Iterator[None]:
    try:
        yield
    except ClipmillError as error:
        error.args = (about_model(name, str(error)),)
        raise


class EngineSupervisor:
    """Requests wait for an engine that `holds_jobs`. For any other they raise ModelAway, so that other jobs go on."""

    model: Model
    """Valid once it has started."""

    def __init__(
        self,
        engine: Engine,
        settings: PipelineSettings,
        witness_clip: Callable[[Model], Awaitable[Clip | None]] | None = None,
        name: str = MAIN,
        *,
        holds_jobs: bool = True,
    ) -> None:
        self.outage: str | None = None
        """Why requests wait, if they do."""
        self.name = name
        self.holds_jobs = holds_jobs
        self.tokens = 0
        self.text_vectors = LRUCache[tuple[str, ...], Sequence[float]](1024)
        self._gone = asyncio.Event()
        self._started = False
        self._engine = engine
        self._settings = settings
        self._witness_clip = witness_clip
        self._backoff = Backoff(settings.backoff_seconds)
        self._witness = FreshResult(self._ask_witness)
        self._turns = Capacity(_EVERY_TURN)
        self._recovering = asyncio.Lock()
        self._outages = 0
        self._waiting = 0
        self._last_sign_of_life = 0.0

    @property
    def available(self) -> bool:
        return self._started and self.outage is None

    async def start(self) -> Model:
        def again(error: Exception, _: int) -> bool:
            if away := isinstance(error, EngineUnavailable):
                self.outage = redact_text(str(error))
                log.warning("waiting for the engine", model=self.name, reason=str(error))
            return away

        self.model = await self._backoff.retry(self._engine.start, again)
        self.outage, self._started = None, True
        return self.model

    async def close(self) -> None:
        await self._witness.close()

    def admit(self, clip: Clip | None) -> AbstractAsyncContextManager[None]:
        return self._engine.admit(clip) if clip and isinstance(self._engine, AdmitsClips) else nullcontext()

    async def generate(self, request: Request, outages: Outages | None = None) -> Answer:
        """Raises JobError or EngineDead. An engine's own passing error is retried with the request unchanged."""
        if not self._waiting:
            self._last_sign_of_life = time.monotonic()
        self._waiting += 1
        try:
            with errors_about(self.name):
                return await self._generate(request, outages if outages and not self.holds_jobs else Outages())
        finally:
            self._waiting -= 1

    async def _generate(self, request: Request, outages: Outages) -> Answer:
        attempts = self._settings.attempts
        refused, failed, outages_met = 0, 0, outages.met
        while True:
            async with self._turn(alone=outages_met >= _OUTAGES_TO_SUSPECT):
                outages_before = self._outages
                try:
                    asking = self._ask(request)
                    return await (asking if self.holds_jobs else first_of(asking, self._until_gone()))
                except EngineUnavailable as error:
                    reason, busy = str(error), isinstance(error, EngineBusy)
                if not self.outage and (trouble := await self._witness.get()):
                    self._went_away(trouble)
            if self._outages != outages_before:
                failed, outages_met = 0, outages_met + (not busy)
                outages.met = max(outages.met, outages_met)
                if outages_met >= _OUTAGES_TO_SUSPECT + attempts:
                    message = f"the engine went away each of the {attempts} times that it got this request alone"
                    raise JobError(Code.ENGINE_ERROR, Stage.ENGINE, f"{message}: {reason}")
            elif busy:
                await self._backoff.sleep(refused := refused + 1)
            elif (failed := failed + 1) < 2 * attempts:
                await self._backoff.sleep(min(failed, 2))
            else:
                message = f"the engine failed this request {failed} times while it answered others: {reason}"
                raise JobError(Code.ENGINE_ERROR, Stage.ENGINE, message)

    @asynccontextmanager
    async def _turn(self, *, alone: bool) -> AsyncIterator[None]:
        """Wait until the engine is there, and if `alone`, until it has no other request of ours."""
        await self._turns.take(turns := _EVERY_TURN if alone else 1)
        try:
            if alone and self.outage:
                await self._recover()
                # Workers that share a server all see it return at once, and would be blamed for each other.
                await asyncio.sleep(random.uniform(0, 8 * self._backoff.first))
                if trouble := await self._witness.get():
                    self._went_away(trouble)
            await self._recover()
            yield
        finally:
            self._turns.give_back(turns)

    async def _until_gone(self) -> NoReturn:
        """A server whose host is lost would keep a request until it timed out."""
        await self._gone.wait()
        raise EngineUnavailable(self.outage)

    async def _recover(self) -> None:
        if self.outage and not self.holds_jobs:
            raise ModelAway
        async with self._recovering:
            failures = 0
            while self.outage:
                await self._backoff.sleep(min(failures := failures + 1, 4))
                await self._try_to_return()

    async def _try_to_return(self) -> None:
        if trouble := await self._witness.get():
            self._went_away(trouble)
        elif self.outage:
            log.info("the engine is back", model=self.name)
            self._gone.clear()
            self.outage = None

    async def _ask(self, request: Request) -> Answer:
        answer = await self._engine.generate(request)
        if answer.finish_reason == "error":
            raise EngineUnavailable("the engine ended the answer with an error")
        self._last_sign_of_life = time.monotonic()
        self.tokens += answer.prompt_tokens + answer.completion_tokens
        return answer

    async def _ask_witness(self) -> str | None:
        """What is wrong with the engine, if anything. To reject the witness is to answer."""
        structlog.contextvars.bind_contextvars(job_id="canary")
        clip = await self._witness_clip(self.model) if self._witness_clip else None
        try:
            with suppress(JobError):
                await self._ask(Request("Describe the video.", clip, Generation(max_tokens=1)))
        except EngineUnavailable as error:
            return str(error)
        return None

    async def watch(self) -> NoReturn:
        """Raises EngineDead when the engine dies or stalls."""
        limit = self._settings.stall_seconds
        while True:
            try:
                async with asyncio.timeout(limit):
                    await self._engine.check()
            except EngineUnavailable as error:
                self._went_away(str(error))
            except TimeoutError:
                raise EngineDead(f"the engine has stalled: no reply to a health check in {limit:g} s") from None
            else:
                if self.outage and not self._waiting:
                    await self._try_to_return()
            if self.outage:
                self._last_sign_of_life = time.monotonic()
            elif self._waiting and time.monotonic() - self._last_sign_of_life > limit:
                raise EngineDead(
                    f"the engine has stalled: {self._waiting} requests wait and none has finished in {limit:g} s "
                    "(pipeline.stall_seconds)"
                )
            await asyncio.sleep(min(_CHECK_SECONDS, limit / 4))

    def _went_away(self, reason: str) -> None:
        if not self.outage:
            self._outages += 1
            log.warning("the engine is unavailable, and jobs wait", model=self.name, reason=reason)
            self._gone.set()
        self.outage = redact_text(reason)
