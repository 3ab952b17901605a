"""Settle how much of the GPUs' memory vLLM fills, beside any decoders that use NVDEC."""

import math
from contextlib import suppress
from dataclasses import replace

import structlog

from clipmill.clip import SpanInfo
from clipmill.engines import Engine
from clipmill.engines.describe import model_files
from clipmill.engines.vllm import VllmEngine
from clipmill.engines.vllm.cards import Gpu, GpusUnknown, read_gpus
from clipmill.engines.vllm.encoder import LEAST_CLIP_TOKENS
from clipmill.engines.vllm.memory import Demand
from clipmill.errors import ConfigError
from clipmill.families.recognise import recognise
from clipmill.recipes import Recipe, load_recipe
from clipmill.recipes.recipe import Sampling
from clipmill.settings import Settings
from clipmill.settings.engine import MAIN, EngineSettings
from clipmill.video.planner import FramePlanner

log = structlog.get_logger()

_NVDEC_PROCESS_BYTES = 640 << 20
_MEMORY_ARGUMENTS = ("gpu_memory_utilization", "kv_cache_memory_bytes")
_USUAL_CLIP = SpanInfo(frame_count=300, duration=10, width=1920, height=1080)


def share_gpus(settings: Settings, recipe: Recipe | None = None) -> Settings:
    """Settle the longest clip, and the share of memory that vLLM fills."""
    engine = settings.engine
    if engine.kind != "vllm":
        return settings
    if engine.max_clip_tokens is None:
        sampling = Sampling()
        with suppress(ConfigError):  # whoever uses the recipe reports it
            sampling = (recipe or load_recipe(settings.recipe)).sampling
        engine = engine.model_copy(update={"max_clip_tokens": max(LEAST_CLIP_TOKENS, sampling.max_clip_tokens)})
    sized = any(name.replace("-", "_") in _MEMORY_ARGUMENTS for name in engine.args)
    if not sized and (cards := _cards()[: gpus_used(engine)]):
        share = _memory_share(engine, cards, settings.decode.nvdec_processes or 0)
        engine = engine.model_copy(update={"args": {**engine.args, "gpu_memory_utilization": share}})
    return settings.model_copy(update={"engine": engine})


def _memory_share(engine: EngineSettings, cards: list[Gpu], decoders: int) -> float:
    config = model_files(engine, download=False).config()
    demand = Demand.of(engine, config, 0)
    encoder = demand.encoder(engine.family or recognise(engine.model, config), engine.max_clip_tokens)
    # In hundredths, so that a few MiB more or less of free memory change nothing.
    whole = round(min(demand.memory_share(encoder, card.free_bytes, card.total_bytes) for card in cards), 2)
    if whole <= 0:
        raise ConfigError(f"clips of {engine.max_clip_tokens} tokens do not fit the GPUs; lower engine.max_clip_tokens")
    smallest = min(card.total_bytes for card in cards)
    share = round(whole - math.ceil(decoders / len(cards)) * _NVDEC_PROCESS_BYTES / smallest, 3)
    if share <= 0:
        raise ConfigError(f"decode.nvdec_processes={decoders} would leave vLLM no GPU memory; use fewer")
    return share


def gpus_used(engine: EngineSettings) -> int:
    return Demand.of(engine, {}, 0).gpus if engine.kind == "vllm" else engine.tensor_parallel_size


def gpus_for(settings: Settings, recipe: Recipe) -> int:
    """Those of the recipe's first model. The default of four is the main model's, and no small model's."""
    engine = settings.engines[recipe.first_model]
    stated = recipe.first_model == MAIN or engine.kind == "vllm" or "tensor_parallel_size" in engine.model_fields_set
    return gpus_used(engine) if stated else 1


def usual_clip_tokens(planner: FramePlanner) -> int:
    """Of the frames of 10 s at 1080p."""
    plan = planner(_USUAL_CLIP)
    return planner.family.video_tokens(plan.count, plan.width, plan.height, _USUAL_CLIP.duration)


def log_kv_cache(engine: Engine, settings: EngineSettings, planner: FramePlanner) -> None:
    if isinstance(engine, VllmEngine):
        cache = replace(engine.resident.cache, tokens=engine.resident.kv_tokens)
        size = Demand.of(settings, {}, 0).describe_cache(cache, usual_clip_tokens(planner))
        log.info("the KV cache is ready", size=size)


def _cards() -> list[Gpu]:
    try:
        return read_gpus()[0]
    except GpusUnknown:
        return []
