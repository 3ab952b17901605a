"""The main model and the named ones, each on its own engine and under its own supervisor."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AsyncExitStack, nullcontext
from functools import partial
from typing import NoReturn

import structlog

from clipmill.clip import Clip
from clipmill.concurrency import cancel, first_of
from clipmill.engines import REMOTE, Engine, Model, describe_model
from clipmill.engines.roles import role_of
from clipmill.engines.supervisor import EngineSupervisor, Outages, errors_about
from clipmill.pipeline.gpus import share_gpus
from clipmill.pipeline.progress import ModelLoad, Progress, Step
from clipmill.recipes import Recipe
from clipmill.settings import Settings
from clipmill.settings.engine import MAIN, EngineSettings

_POLL_SECONDS = 0.05

log = structlog.get_logger()


def _waited_for(name: str) -> str:
    return "the engine" if name == MAIN else f"the model {name}"


def models_to_start(settings: Settings, recipe: Recipe | None, *, serves_others: bool = True) -> list[str]:
    """A main model that the recipe does not ask is left out, unless the settings name one for others' recipes."""
    named = "model" in settings.engine.model_fields_set or settings.engine != EngineSettings()
    wanted = not recipe or recipe.first_model == MAIN or (serves_others and named)
    return [name for name in settings.engines if wanted or name != MAIN]


def _with_role(settings: Settings, recipe: Recipe | None, name: str) -> EngineSettings:
    own = settings.engines[name]
    return own.model_copy(update={"role": role_of(own, recipe.role_of(name) if recipe else None, name)})


def engine_settings(
    settings: Settings, recipe: Recipe | None, name: str, *, serves_others: bool = True
) -> EngineSettings:
    """With what follows from the recipe, and from the other models in the process. Raises ConfigError."""
    own = _with_role(settings, recipe, name)
    kinds = {settings.engines[each].kind for each in models_to_start(settings, recipe, serves_others=serves_others)}
    # vLLM fills the GPUs, so a model in transformers stays on the CPU unless it is given a device.
    if own.kind == "transformers" and "vllm" in kinds:
        return own.model_copy(update={"args": {"device": "cpu", **own.args}})
    return share_gpus(settings.model_copy(update={"engine": own}), recipe).engine


def describe_models(settings: Settings, recipe: Recipe) -> dict[str, Model]:
    """The models that the recipe needs, without their engines. Blocks, and raises ConfigError."""
    recipe.require_models(settings.engines)
    models = {}
    for name in dict.fromkeys([recipe.first_model, *recipe.models]):
        with errors_about(name):
            models[name] = describe_model(_with_role(settings, recipe, name))
    return models


class Models:
    def __init__(
        self,
        settings: Settings,
        recipe: Recipe,
        engines: Mapping[str, Engine],
        witness: Callable[[Model], Awaitable[Clip | None]],
    ) -> None:
        self._needed = {recipe.first_model, *recipe.models}
        self.engines = engines
        self.supervisors = {
            name: EngineSupervisor(
                engine, settings.pipeline, witness, name, holds_jobs=name == MAIN == recipe.first_model
            )
            for name, engine in self.engines.items()
        }
        self.started: dict[str, Model] = {}
        self._settings = settings.engines
        # Each measures the free memory as it loads.
        self._loading = asyncio.Lock()
        self._running: list[asyncio.Task[NoReturn]] = []

    async def start(self) -> None:
        """Waits for the models of the recipe. Any other may still be down afterwards."""

        async def settled() -> None:
            while not all(
                name in self.started or (supervisor.outage and name not in self._needed)
                for name, supervisor in self.supervisors.items()
            ):
                await asyncio.sleep(_POLL_SECONDS)

        self._running = [asyncio.create_task(self._run(name)) for name in self.supervisors]
        await first_of(settled(), self.watch())

    async def _run(self, name: str) -> NoReturn:
        with errors_about(name):
            local = self._settings[name].kind not in REMOTE
            async with self._loading if local else nullcontext():
                if local:
                    log.info("loading the model, which can take minutes", model=self._settings[name].model)
                self.started[name] = await self.supervisors[name].start()
            await self.supervisors[name].watch()

    async def watch(self) -> NoReturn:
        """Raises when an engine dies, stalls or turns out to be misconfigured."""
        done, _ = await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
        await done.pop()

    async def wait_for(self, names: Collection[str], progress: Progress, outages: defaultdict[str, Outages]) -> None:
        """Until these named models answer. Meanwhile the job holds no frames, and no place among those at work."""

        def away() -> str | None:
            return next((name for name in self.away if name in names), None)

        async def back() -> None:
            while name := away():
                # A deferred job would forget the outages that it may have caused.
                if outages[name].met:
                    progress.move(Step.BACKING_OFF)
                else:
                    progress.wait_for(_waited_for(name))
                await asyncio.sleep(10 * _POLL_SECONDS)

        if away():
            await first_of(back(), self.watch())
            progress.move(Step.BATCHING)

    @property
    def away(self) -> list[str]:
        """The models whose jobs wait without their frames."""
        return [name for name, each in self.supervisors.items() if not (each.holds_jobs or each.available)]

    @property
    def outages(self) -> dict[str, str]:
        return {_waited_for(name): why for name, each in self.supervisors.items() if (why := each.outage)}

    def load(self) -> dict[str, ModelLoad]:
        return {name: ModelLoad(each.available, each.tokens) for name, each in self.supervisors.items()}

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            for name, engine in self.engines.items():
                stack.push_async_callback(engine.close)
                stack.push_async_callback(self.supervisors[name].close)
            stack.push_async_callback(partial(cancel, self._running))
