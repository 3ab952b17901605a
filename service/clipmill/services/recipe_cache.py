"""Find the published recipe that a job names, and wait for one that has not arrived yet."""

import asyncio
import time
from functools import partial

import structlog
from cachetools import LRUCache

from clipmill.concurrency import in_background
from clipmill.errors import ClipmillError, Code, JobError, Stage
from clipmill.kafka.recipes import PublishedRecipes, read_recipes
from clipmill.pipeline.progress import Progress, Step
from clipmill.recipes import Recipe
from clipmill.settings import Settings

_READ_EVERY_SECONDS = 1
_NAME_SECONDS = 10  # a name may move on to a later recipe; a hash never does

log = structlog.get_logger()


class RecipeCache:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._published = PublishedRecipes()
        self._tried_at = self._read_at = float("-inf")
        self._reading = asyncio.Lock()
        self._missed_at = LRUCache[str, float](1024)

    async def find(self, name: str, progress: Progress) -> Recipe | None:
        """None if it has not been published in time. Only the first jobs that name it wait for that long."""
        if not self._settings.worker.published_recipes:
            raise _unknown(name, "is not built in, and this worker takes no published ones (worker.published_recipes)")
        asked_at = time.monotonic()
        while True:
            recipe = self._published.find(name)
            if recipe and (recipe.hash == name or asked_at - self._read_at < _NAME_SECONDS):
                progress.move(Step.BATCHING)
                return recipe
            if self._read_at >= asked_at:
                if reason := self._published.unreadable.get(name):
                    raise _unknown(name, f"cannot be used: {reason}")
                waited = self._read_at - self._missed_at.setdefault(name, asked_at)
                if waited >= self._settings.worker.recipe_wait_seconds:
                    return None
            await self._read()
            progress.move(Step.BACKING_OFF)

    async def _read(self) -> None:
        """All who wait share one reading."""
        tried_at = self._tried_at
        async with self._reading:
            if self._tried_at != tried_at:
                return
            await asyncio.sleep(tried_at + _READ_EVERY_SECONDS - time.monotonic())
            began = time.monotonic()
            try:
                self._published = await in_background(partial(read_recipes, self._settings.kafka))
                self._read_at = began
            except ClipmillError as error:  # That says nothing against the job.
                log.warning("waiting for the published recipes", error=str(error))
            self._tried_at = began


def _unknown(name: str, reason: str) -> JobError:
    return JobError(Code.UNKNOWN_RECIPE, Stage.PARSE, f"the recipe {name!r:.100} {reason}")
