"""Start the decoders and the engine, and give each job exactly one outcome, whatever goes wrong."""

import asyncio
import traceback
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import NoReturn, Self

import structlog

from clipmill.clip import Clip, Span
from clipmill.concurrency import Backoff, first_of
from clipmill.engines import Engine, create_engine
from clipmill.engines.supervisor import EngineSupervisor
from clipmill.errors import ClipmillError, Code, EngineDead, JobError, Stage
from clipmill.pipeline import canary
from clipmill.pipeline.batching import Batcher
from clipmill.pipeline.budget import read_metadata
from clipmill.pipeline.gpus import gpus_used, log_kv_cache, share_gpus
from clipmill.pipeline.job_recipes import JobRecipes
from clipmill.pipeline.labeller import Labeller
from clipmill.pipeline.loader import FrameLoader
from clipmill.pipeline.progress import Load, Progress, Step
from clipmill.pipeline.state import JobState
from clipmill.pipeline.tasks import TaskRunner
from clipmill.recipes import Recipe, load_recipe
from clipmill.schema.failure import Failure, Outcome
from clipmill.schema.job import Job
from clipmill.settings import Settings
from clipmill.video import DecoderPool

log = structlog.get_logger()


class Pipeline:
    """Enter it with `async with`, call `label` once per job, all at once, and run `watch` beside them.

    With `read_anything`, jobs come from the person at the keyboard and may name any file or address.
    """

    max_jobs: int
    """How many jobs in flight keep the decoders and the engine busy. The caller's scheduler holds to it."""
    _labeller: Labeller

    def __init__(
        self,
        settings: Settings,
        *,
        engine: Engine | None = None,
        read_anything: bool = False,
        recipe: Recipe | None = None,
    ) -> None:
        self._recipe = recipe or load_recipe(settings.recipe)
        settings = share_gpus(settings, self._recipe)
        self._settings = settings.pipeline
        self._bare_engine = engine or create_engine(settings.engine)
        self._engine = EngineSupervisor(self._bare_engine, self._settings, self._witness_clip)
        self._engine_settings, gpus = settings.engine, gpus_used(settings.engine)
        self._pool = DecoderPool(settings.sources, settings.decode, read_anything=read_anything, gpus=gpus)
        self._on_nvdec = settings.decode.nvdec_processes or 0
        self._pool.allow_file(canary.CLIP)
        self._batcher = Batcher(self._settings.batch_size, self._settings.batch_wait_seconds)
        self._loader = FrameLoader(self._pool, settings, partial(canary.check_canary, self._outcome, self._recipe))
        self._witness: Clip | None = None
        self._open = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._pool)
            log.info("the decoders are ready", processes=self._pool.processes, on_nvdec=self._on_nvdec)
            stack.push_async_callback(self._bare_engine.close)
            stack.push_async_callback(self._engine.close)
            stack.push_async_callback(self._loader.close)
            model = await self._engine.start()
            self.recipes = JobRecipes(self._recipe, model)
            log_kv_cache(self._bare_engine, self._engine_settings, self.recipes.planner(self._recipe))
            self._labeller = Labeller(self._loader, TaskRunner(self._engine, model))
            self.max_jobs = self._settings.max_jobs or self._bare_engine.capacity + 2 * self._pool.processes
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
        """Raises EngineDead when the engine dies or stalls, whether or not jobs are in flight."""
        await self._engine.watch()

    def load(self) -> Load:
        """Safe to call from any thread."""
        load, engine = self._loader.guard.load(self._loader.memory.used), self._engine.outage
        outages = {**({"the engine": engine} if engine else {}), **load.outages}
        return replace(load, engine_available=self._engine.available, outages=outages)

    async def _witness_clip(self) -> Clip | None:
        """The canary's first frames. They do not wait for frame memory, which the waiting jobs may have filled."""
        if self._witness is None:
            with suppress(JobError):
                decoded = await self._pool.decode(str(canary.CLIP), Span(0, 3), self.recipes.planner(self._recipe))
                self._witness = decoded if isinstance(decoded, Clip) else None
        return self._witness

    async def _outcome(self, job: Job, given: Progress | None = None, published: Recipe | None = None) -> Outcome:
        progress = given or Progress()

        async def attempt() -> Outcome:
            recipe = published or self.recipes.named(job.recipe)
            planner, tasks = self.recipes.planner(recipe), recipe.tasks_for(job.tasks)
            state = JobState(job, recipe, tasks, planner, Span.of(job), await self._batcher.join(job))
            read_metadata(state, self._labeller.runner.model)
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
