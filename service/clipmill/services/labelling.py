"""The handler that labels clips, each with the recipe that its job names."""

from typing import NoReturn

from clipmill.doctor import check_before_loading
from clipmill.engines import Engine
from clipmill.errors import JobError
from clipmill.kafka.client.records import Record
from clipmill.pipeline import Load, Pipeline
from clipmill.pipeline.gpus import share_gpus
from clipmill.pipeline.progress import Progress
from clipmill.recipes import Recipe, load_recipe
from clipmill.schema.failure import Failure, Outcome
from clipmill.schema.job import Job
from clipmill.services.recipe_cache import RecipeCache
from clipmill.services.service import serve
from clipmill.services.worker import Worker
from clipmill.settings import Settings


def run_worker(settings: Settings, *, engine: Engine | None = None) -> int:
    """See `serve`."""
    recipe = load_recipe(settings.recipe)
    settings = share_gpus(settings, recipe)
    worker = Worker(settings, Labelling(settings, recipe, engine))
    return serve(worker, worker.run, settings.http)


class Labelling:
    def __init__(self, settings: Settings, recipe: Recipe, engine: Engine | None = None) -> None:
        self.kafka = settings.kafka
        self._settings = settings
        self._recipe = recipe
        self._own_engine = engine is None
        self._pipeline = Pipeline(settings, engine=engine, recipe=recipe)
        self._published = RecipeCache(settings)

    @property
    def max_jobs(self) -> int:
        return self._pipeline.max_jobs

    def check(self) -> None:
        check_before_loading(self._settings, self._recipe, own_engine=self._own_engine)

    def started(self) -> Pipeline:
        return self._pipeline

    async def handle(self, job: Job, record: Record, progress: Progress) -> Outcome:
        published = None
        if job.recipe is not None and job.recipe not in self._pipeline.recipes:
            try:
                published = await self._published.find(job.recipe, progress)
            except JobError as error:
                return Failure.of(job, error)
        return await self._pipeline.label(job, progress, published)

    async def watch(self) -> NoReturn:
        await self._pipeline.watch()

    def load(self) -> Load:
        return self._pipeline.load()
