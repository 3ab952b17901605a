"""`clipmill.label`: the pipeline as a generator, for a notebook or a task of Ray or Spark."""

import asyncio
import atexit
import os
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from clipmill.concurrency import first_of
from clipmill.errors import ClipmillError, Code, JobError, Stage
from clipmill.kafka.consumer.scheduler import Scheduler
from clipmill.logs import log_as_a_library
from clipmill.schema.failure import Failure, Outcome
from clipmill.schema.job import Job
from clipmill.schema.parse import job_from_fields
from clipmill.settings import Settings
from clipmill.settings.engine import MAIN
from clipmill.settings.load import load_settings

# These load numpy, which a producer that imports all of the package's names does without.
if TYPE_CHECKING:
    from clipmill.pipeline import Pipeline
    from clipmill.recipes import Recipe

JobLike = Job | Mapping[str, Any] | str | os.PathLike[str]
_ROOM_CHECK_SECONDS = 0.1


def label(
    jobs: Iterable[JobLike] | JobLike,
    *,
    recipe: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    config: str | os.PathLike[str] | None = None,
    keep: bool = False,
) -> Generator[Outcome, None, None]:
    """Yield a Result or a Failure for each job, as it finishes. A job is a Job, its fields, or a path or URL.

    `settings` override the environment's, which override those of the file `config`. With `keep`, the models stay
    loaded for the next call with the same settings. Raises ClipmillError for what is no job's fault.
    """
    from clipmill.recipes import load_recipe

    log_as_a_library()
    # Every failure is yielded, so there is nothing for the canary to protect.
    loaded = load_settings(Path(config) if config else None, ["pipeline.canary=false", dict(settings or {})])
    own = load_recipe(os.fspath(recipe or loaded.recipe))
    own.require_models(loaded.engines)
    several = [jobs] if isinstance(jobs, Job | Mapping | str | os.PathLike) else jobs
    return _outcomes(map(_parsed, enumerate(several)), loaded.model_copy(update={"recipe": ""}), own, keep)


def _parsed(numbered: tuple[int, object]) -> Job | Failure:
    number, job = numbered
    try:
        if isinstance(job, str | os.PathLike):
            job = {"url": os.fspath(job)}
        if isinstance(job, Job):
            return job
        if isinstance(job, Mapping):
            return job_from_fields(job)
        raise JobError(Code.INVALID_JOB, Stage.PARSE, f"a {type(job).__name__} is no job; give a Job, a dict or a URL")
    except JobError as error:
        named = job.get("job_id") if isinstance(job, Mapping) else None
        return Failure.of(named if isinstance(named, str) else f"jobs:{number}", error)


def _outcomes(
    jobs: Iterator[Job | Failure], settings: Settings, recipe: "Recipe", keep: bool
) -> Generator[Outcome, None, None]:
    """The jobs are read in the caller's thread, and no further ahead than keeps the engine busy."""
    running: set[Future[Outcome]] = set()
    with _PipelineThread.shared(settings, recipe, keep) as thread:
        try:
            for job in jobs:
                if isinstance(job, Failure):
                    yield job
                    continue
                running.add(thread.label(job, recipe))
                yield from thread.finished(running, 0)
                while not thread.has_room(len(running)):
                    yield from thread.finished(running, _ROOM_CHECK_SECONDS)
            while running:
                yield from thread.finished(running, None)
        finally:
            for future in running:
                future.cancel()


class _PipelineThread:
    """A pipeline on an event loop of its own, so that the caller may be in a running one. The first job starts it."""

    _current: ClassVar["_PipelineThread | None"] = None
    _lock: ClassVar = threading.RLock()
    _loop: asyncio.AbstractEventLoop

    def __init__(self, key: tuple[int, Settings, bool]) -> None:
        self._key = key
        self._calls = 0
        self._keep = False
        self._thread: threading.Thread | None = None
        self._ready: Future[Pipeline] = Future()
        self._stop, self._ended = Future[None](), Future[Any]()

    @classmethod
    @contextmanager
    def shared(cls, settings: Settings, recipe: "Recipe", keep: bool) -> Iterator["_PipelineThread"]:
        """Calls with the same settings share one. It ends with the last of them, unless that one keeps it."""
        key = (os.getpid(), settings, recipe.first_model == MAIN)  # only such a recipe loads the main model
        with cls._lock:
            old = cls._current
            usable = old and old._key == key and not (old._stop.done() or old._ended.done())
            own = cls._current = old if old and usable else cls(key)
            own._calls, own._keep = own._calls + 1, keep
            if old and not old._calls:
                old.close()
        try:
            yield own
        except ClipmillError:
            own._keep = False
            raise
        finally:
            with cls._lock:
                own._calls -= 1
                if not own._calls and not (own._keep and own is cls._current and own._ready.done()):
                    own.close()

    def label(self, job: Job, recipe: "Recipe") -> Future[Outcome]:
        """The first job waits here for the models."""
        with self._lock:
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, args=(recipe,), name="clipmill", daemon=True)
                self._thread.start()
                atexit.register(self.close)
        wait([self._ready, self._ended], return_when=FIRST_COMPLETED)
        self._check()
        work = self._ready.result().label(job, published=recipe if job.recipe in (None, recipe.hash) else None)
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def has_room(self, running: int) -> bool:
        pipeline = self._ready.result()
        return Scheduler(pipeline.max_jobs).free_slots(running, min(running, pipeline.load().waiting)) > 0

    def finished(self, running: set[Future[Outcome]], seconds: float | None) -> Iterator[Outcome]:
        """Takes them out of `running`. What did finish comes before the error that ended the rest."""
        done = wait([*running, self._ended], seconds, FIRST_COMPLETED).done & running
        running -= done
        for future in sorted((each for each in done if not each.cancelled()), key=lambda each: bool(each.exception())):
            yield future.result()
        if any(future.cancelled() for future in done):
            wait([self._ended])
        if not any(future.done() for future in running):
            self._check()

    def close(self) -> None:
        # A forked process has no such thread, and the decoders are its parent's.
        if self._key[0] == os.getpid() and not self._stop.done():
            self._stop.set_result(None)
            atexit.unregister(self.close)
            if self._thread and self._thread is not threading.current_thread():
                self._thread.join()

    def _check(self) -> None:
        if self._ended.done():
            raise self._ended.exception() or ClipmillError("the pipeline was closed")

    def _run(self, recipe: "Recipe") -> None:
        async def serve() -> None:
            from clipmill.pipeline import Pipeline

            self._loop = asyncio.get_running_loop()
            async with Pipeline(self._key[1], recipe=recipe, read_anything=True) as pipeline:
                self._ready.set_result(pipeline)
                await pipeline.watch()

        async def stopped() -> None:
            await asyncio.shield(asyncio.wrap_future(self._stop))

        try:
            self._ended.set_result(asyncio.run(first_of(serve(), stopped())))
        except BaseException as error:
            self._ended.set_exception(error)
