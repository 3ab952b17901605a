"""Check the engine, its model and the recipe against each other."""

import asyncio
import contextlib
import math
from collections.abc import Iterator

import numpy as np

from clipmill.clip import Clip, Generation, Request, Role
from clipmill.doctor.finding import Finding, Level
from clipmill.doctor.hardware import check_hardware
from clipmill.doctor.weights import check_weights, model_folder, reads_weights, weight_bytes
from clipmill.engines import REMOTE, Engine, Model, create_engine, describe_model
from clipmill.engines.absence import HubUnreachable
from clipmill.engines.describe import model_files
from clipmill.engines.vllm.memory import Demand
from clipmill.errors import ConfigError, EngineUnavailable, JobError
from clipmill.pipeline.budget import planner_on
from clipmill.pipeline.gpus import usual_clip_tokens
from clipmill.pipeline.models import engine_settings
from clipmill.recipes import Recipe
from clipmill.settings import Settings
from clipmill.settings.engine import MAIN, EngineSettings

_ANSWER_SECONDS = 8
_LONG_CLIP_SECONDS = 3600


def check_engine(settings: Settings, recipe: Recipe | None = None, name: str = MAIN) -> Iterator[Finding]:
    """A remote engine is asked what it serves. A local one is only looked for."""
    engine = engine_settings(settings, recipe, name)
    try:
        model = asyncio.run(_visit(engine))
    except EngineUnavailable as error:
        yield Finding(Level.DOWN, "engine", f"{error}; start it, or correct engine.base_url")
        yield from _check_recipe(recipe, name, None)
        return
    if model is None:
        yield Finding(Level.OK, "engine", f"{engine.kind} is installed")
    else:
        yield Finding(Level.OK, "engine", f"{engine.base_url} serves {model.name}")
        yield from _check_recipe(recipe, name, model)


async def _visit(settings: EngineSettings) -> Model | None:
    engine = create_engine(settings)
    try:
        if settings.kind not in REMOTE:
            return None
        model = await engine.start()
        if settings.check_frames:
            await _send_frames(engine, model)
        return model
    finally:
        await engine.close()


async def _send_frames(engine: Engine, model: Model) -> None:
    """Raises ConfigError if they are dropped on the way. Other trouble is left to the canary, with its retries."""
    side = 12 * model.family.patch
    clip = Clip(np.full((2, side, side, 3), 128, np.uint8), (0, 1), (0, 0.5), 0, 1, 1, key=f"doctor/{side}")
    try:
        with contextlib.suppress(EngineUnavailable, TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                await engine.generate(Request("What is this?", clip, Generation(max_tokens=1)))
    except JobError as error:
        if model.role is Role.EMBED:
            advice = "serve a model for both, such as SigLIP, with vLLM"
            raise ConfigError(f"{model.name} embeds texts but no pictures: {error}; {advice}") from None


def check_local_model(settings: Settings, recipe: Recipe | None = None, name: str = MAIN) -> Iterator[Finding]:
    """Downloads the model's small files if need be, as the engine would."""
    if settings.engines[name].kind in REMOTE:
        return
    engine = engine_settings(settings, recipe, name)
    files, model, config, size = model_files(engine, download=True), None, {}, 0
    try:
        folder = model_folder(files)
        config, model = files.config(), describe_model(engine, files)
        does = f"takes frames as {model.family.name}" if model.role is Role.GENERATE else f"is here to {model.role}"
        yield Finding(Level.OK, "model", f"{model.name} {does}")
        if reads_weights(engine):
            yield from check_weights(files, folder)
            size = weight_bytes(files, folder)
    except ConfigError as error:
        yield Finding(Level.DOWN if isinstance(error, HubUnreachable) else Level.ERROR, "model", str(error))
    yield from (fit := [*_check_recipe(recipe, name, model)])
    if engine.kind == "vllm":
        usable = all(finding.level is not Level.ERROR for finding in fit)
        tokens = usual_clip_tokens(planner_on(recipe, name, model)) if recipe and model and usable else None
        yield from check_hardware(Demand.of(engine, config, size), tokens)


def _check_recipe(recipe: Recipe | None, name: str, model: Model | None) -> Iterator[Finding]:
    if recipe is None or (name != MAIN and name not in recipe.models):
        return
    try:
        room = planner_on(recipe, name, model).room if model else 0
    except ConfigError as error:
        yield Finding(Level.ERROR, "recipe", str(error))
        return
    if recipe.warnings and name == recipe.first_model:
        yield Finding(Level.WARNING, "recipe", "; ".join(recipe.warnings))
    elif model is None or model.role is not Role.GENERATE:
        yield Finding(Level.OK, "recipe", f"{recipe.name} is valid")
    else:
        level, text = Level.OK, f"{recipe.name} leaves {room} of the context's {model.context_length} tokens for video"
        if room < (wanted := _most_video_tokens(recipe, model)):
            advice = "raise engine.args.max_model_len, or long clips get smaller or fewer frames"
            level, text = Level.WARNING, f"{text}, and asks for up to {wanted}; {advice}"
        yield Finding(level, "recipe", text)


def _most_video_tokens(recipe: Recipe, model: Model) -> int:
    """With `max_frames`, even the largest frames may stay below `max_clip_tokens`."""
    sampling, family = recipe.sampling, model.family
    if sampling.max_frames is None:
        return sampling.max_clip_tokens
    side = math.ceil(math.sqrt(sampling.max_pair_tokens)) * family.patch
    return min(sampling.max_clip_tokens, family.video_tokens(sampling.max_frames, side, side, _LONG_CLIP_SECONDS))
