"""A built-in clip that tells a misconfigured worker from a run of bad jobs."""

import asyncio
import contextlib
import contextvars
from collections.abc import Awaitable, Callable
from pathlib import Path

import structlog

from clipmill.concurrency import cancel
from clipmill.errors import Code, EngineDead
from clipmill.recipes import Recipe
from clipmill.schema.failure import Failure, Outcome
from clipmill.schema.job import Job
from clipmill.settings.pipeline import PipelineSettings

log = structlog.get_logger()

CLIP = Path(__file__).with_name("canary.mp4")
_PERHAPS_OURS = (
    Code.ANSWER_INVALID,
    Code.ENGINE_ERROR,
    Code.REQUEST_REJECTED,
    Code.DECODER_CRASHED,
    Code.INTERNAL_ERROR,
)
_CAPTION = "A red square is on a white background. It slides to the right."


class Canary:
    def __init__(self, label: Callable[[Job], Awaitable[Outcome]], settings: PipelineSettings, recipe: Recipe) -> None:
        self._label = label
        given = {task.given: _CAPTION for task in recipe.tasks.values() if task.given}
        self._job = Job(url=str(CLIP), job_id="canary", metadata=given or None)
        self._settings = settings
        self._streak = 0
        self._streak_ended = asyncio.Event()
        self._verdict: asyncio.Task[None] | None = None

    async def check(self) -> None:
        """Raises EngineDead unless the clip gets a result."""
        if not self._settings.canary:
            return
        with structlog.contextvars.bound_contextvars(job_id="canary"):
            outcome = await self._label(self._job)
            if isinstance(outcome, Failure):
                raise EngineDead(
                    f"the canary, a built-in clip, failed with {outcome.error.code}: {outcome.error.message}. "
                    "Check the engine and the recipe. For a stand-in model, set CLIPMILL_PIPELINE__CANARY=false"
                )
            log.info("the canary passed")

    async def review(self, outcome: Outcome, *, own_recipe: bool) -> None:
        """Hold back a failure that may be ours until it is plain that it is not. Raises EngineDead if it is."""
        if not self._settings.canary:
            return
        if not isinstance(outcome, Failure):
            # Only a result that the engine gave for the canary's recipe says that the canary would pass.
            if own_recipe and not outcome.details.skipped:
                self._end_streak()
        elif outcome.error.code in _PERHAPS_OURS:
            ended = self._streak_ended
            self._streak += 1
            if self._streak >= self._settings.canary_streak and not self._in_doubt:
                self._verdict = asyncio.create_task(self.check(), context=contextvars.Context())
                self._end_streak()
            # The first failures of a streak wait for it to form, so that they are spared with the rest.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), 0 if self._in_doubt else 2 * self._settings.backoff_seconds)
            if self._verdict is not None:
                await asyncio.shield(self._verdict)

    async def close(self) -> None:
        await cancel([self._verdict] if self._verdict else [])

    @property
    def _in_doubt(self) -> bool:
        """Whether the canary is running or has failed."""
        return self._verdict is not None and (not self._verdict.done() or self._verdict.exception() is not None)

    def _end_streak(self) -> None:
        if self._streak:
            self._streak = 0
            self._streak_ended.set()
            self._streak_ended = asyncio.Event()
