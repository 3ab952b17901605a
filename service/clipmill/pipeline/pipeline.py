"""Start the decoders and the engines, and give each job exactly one outcome, whatever goes wrong."""

import asyncio
import traceback
from collections import defaultdict
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import NoReturn, Self

import structlog

from clipmill.clip import Clip, Span
from clipmill.concurrency import Backoff, first_of
from clipmill.engines import Engine, Model, create_engine
from clipmill.engines.supervisor import ModelAway, Outages, errors_about
from clipmill.errors import ClipmillError, Code, EngineDead, JobError, Stage
from clipmill.pipeline import canary
from clipmill.pipeline.batching import Batcher
from clipmill.pipeline.budget import planner_on, read_job
from clipmill.pipeline.gpus import gpus_for, log_kv_cache
from clipmill.pipeline.job_recipes import JobRecipes
from clipmill.pipeline.labeller import Labeller
from clipmill.pipeline.loader import FrameLoader
from clipmill.pipeline.models import Models, engine_settings, models_to_start
from clipmill.pipeline.progress import Load, Progress, Step
from clipmill.pipeline.state import JobState
from clipmill.pipeline.tasks import TaskRunner
from clipmill.recipes import Recipe, load_recipe
from clipmill.schema.failure import Failure, Outcome
from clipmill.schema.job import Job
from clipmill.settings import Settings
from clipmill.settings.engine import MAIN
from clipmill.video import DecoderPool
from clipmill.video.planner import FramePlanner

log = structlog.get_logger()


class Pipeline:
    """Enter it with `async with`, call `label` once per job, all at once, and run `watch` beside them.

    With `read_anything`, jobs come from the person at the keyboard and may name any file or address.
    `engine` and `models` stand in for those that the settings describe.
    """

    max_jobs: int
    """How many jobs in flight keep the decoders and the engine busy. The caller's scheduler holds to it."""
    _labeller: Labeller

    def __init__(
        self,
        settings: Settings,
        *,
        engine: Engine | None = None,
        models: Mapping[str, Engine] | None = None,
        read_anything: bool = False,
        recipe: Recipe | None = None,
    ) -> None:
        self._recipe = recipe or load_recipe(settings.recipe)
        self._recipe.require_models(settings.engines)
        self._settings = settings.pipeline
        engines, chosen = {**(models or {}), **({MAIN: engine} if engine else {})}, {}
        for name in models_to_start(settings, self._recipe, serves_others=not read_anything):
            with errors_about(name):
                chosen[name] = engine_settings(settings, self._recipe, name, serves_others=not read_anything)
                engines[name] = engines.get(name) or create_engine(chosen[name])
        self._models = Models(settings, self._recipe, engines, self._witness_clip)
        self._engine_settings, gpus = chosen[self._recipe.first_model], gpus_for(settings, self._recipe)
        self._pool = DecoderPool(settings.sources, settings.decode, read_anything=read_anything, gpus=gpus)
        self._on_nvdec = settings.decode.nvdec_processes or 0
        self._pool.allow_file(canary.CLIP)
        self._batcher = Batcher(self._settings.batch_size, self._settings.batch_wait_seconds)
        self._loader = FrameLoader(self._pool, settings, partial(canary.check_canary, self._outcome, self._recipe))
        self._witnesses: dict[Model, Clip] = {}
        self._open = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._pool)
            log.info("the decoders are ready", processes=self._pool.processes, on_nvdec=self._on_nvdec)
            stack.push_async_callback(self._models.close)
            stack.push_async_callback(self._loader.close)
            await self._models.start()
            first = self._recipe.first_model
            engines, model = self._models.engines, self._models.started[first]
            self.recipes = JobRecipes(self._recipe, self._models.started)
            log_kv_cache(engines[first], self._engine_settings, planner_on(self._recipe, first, model))
            self._labeller = Labeller(self._loader, TaskRunner(self._models.supervisors))
            capacity = sum(engine.capacity for engine in engines.values())
            self.max_jobs = self._settings.max_jobs or capacity + 2 * self._pool.processes
            await first_of(self._loader.guard.check_canary(), self.watch())
            log.info("the pipeline is ready", model=model.name, recipe=self._recipe.name, max_jobs=self.max_jobs)
            self._open = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._open.aclose()

    async def label(self, job: Job, progress: Progress | None = None, published: Recipe | None = None) -> Outcome:
        """The job's one outcome, after every retry and wait. Raises only EngineDead.

        `published` is the recipe that the job names, if that is neither built in nor the pipeline's own.
        """
        progress = progress or Progress()
        with structlog.contextvars.bound_contextvars(job_id=job.id):
            try:
                return await self._loader.guard.run(partial(self._outcome, job, progress, published), progress)
            except asyncio.CancelledError as cancelled:
                # A task group leaves this in a cycle, which would hold the clip until a full garbage collection.
                traceback.clear_frames(cancelled.__traceback__)
                raise

    async def watch(self) -> NoReturn:
        """Raises EngineDead when an engine dies or stalls, whether or not jobs are in flight."""
        await self._models.watch()

    def load(self) -> Load:
        """Safe to call from any thread."""
        load, models = self._loader.guard.load(self._loader.memory.used), self._models.load()
        outages = {**self._models.outages, **load.outages}
        available = self._recipe.first_model != MAIN or models[MAIN].available
        return replace(load, engine_available=available, outages=outages, models=models)

    async def _witness_clip(self, model: Model) -> Clip | None:
        """The canary's first frames. They do not wait for frame memory, which the waiting jobs may have filled."""
        if model not in self._witnesses:
            planner = FramePlanner(self._recipe.sampling, model.family, model.context_length // 2, may_split=False)
            with suppress(JobError):
                if isinstance(clip := await self._pool.decode(str(canary.CLIP), Span(0, 3), planner), Clip):
                    self._witnesses[model] = clip
        return self._witnesses.get(model)

    async def _state(
        self, job: Job, recipe: Recipe, progress: Progress, outages: defaultdict[str, Outages]
    ) -> JobState:
        """Once the models that the job needs are there. Raises JobError."""
        is_canary = canary.is_canary(job)
        tasks = recipe.tasks if is_canary else recipe.tasks_of(job)
        if is_canary:  # other jobs wait for its verdict
            down = set(self._models.away)
            tasks = {name: task for name, task in tasks.items() if down.isdisjoint(task.models)}
        if self._models.engines.keys() >= set(recipe.models):
            needed = {name for task in tasks.values() for name in task.models}
            await self._models.wait_for(needed | set(recipe.models) - self._models.started.keys(), progress, outages)
        planner, batch = self.recipes.planner(recipe), await self._batcher.join(job)
        state = JobState(job, recipe, tasks, planner, Span.of(job), batch, outages=outages, is_canary=is_canary)
        read_job(state, self._models.started)
        return state

    async def _outcome(self, job: Job, given: Progress | None = None, published: Recipe | None = None) -> Outcome:
        progress, outages = given or Progress(), defaultdict[str, Outages](Outages)

        async def attempt() -> Outcome:
            recipe = published or self.recipes.named(job.recipe)
            while True:
                state = await self._state(job, recipe, progress, outages)
                with suppress(ModelAway):
                    await self._labeller.label(state, progress)
                    return self._labeller.outcome(state)

        def again(error: Exception, failures: int) -> bool:
            if isinstance(error, JobError | ClipmillError):
                return False
            log.exception("internal error", attempt=failures)
            progress.move(Step.BACKING_OFF)
            return failures < self._settings.attempts

        try:
            return await Backoff(self._settings.backoff_seconds).retry(attempt, again)
        except JobError as error:
            return Failure.of(job, error)
        except ClipmillError as error:
            raise EngineDead(str(error)) from error
        except Exception as error:
            return Failure.of(job, JobError(Code.INTERNAL_ERROR, Stage.WORKER, f"{type(error).__name__}: {error}"))
