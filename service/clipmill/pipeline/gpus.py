"""Share the GPUs between vLLM and the decoders that use NVDEC."""

import ctypes
import math
from contextlib import suppress

import structlog

from clipmill.clip import SpanInfo
from clipmill.engines import Engine
from clipmill.engines.describe import model_files
from clipmill.engines.vllm import VllmEngine
from clipmill.engines.vllm.arguments import LEAST_CLIP_TOKENS, MEMORY_SHARE
from clipmill.engines.vllm.cards import Gpu, GpusUnknown, read_gpus
from clipmill.engines.vllm.memory import Demand
from clipmill.errors import ConfigError
from clipmill.recipes import Recipe, load_recipe
from clipmill.recipes.recipe import Sampling
from clipmill.settings import Settings
from clipmill.settings.engine import EngineSettings
from clipmill.settings.sources import DecodeSettings
from clipmill.video.planner import FramePlanner
from clipmill.video.pool.cores import cpu_processes, granted_cores, processes_with_nvdec

log = structlog.get_logger()

_PROCESS_BYTES = 640 << 20
_MOST_OF_A_CARD = 0.06
# A model that fills its cards is short of KV cache, and with the default sampling is slow enough for few decoders.
_MOST_BESIDE_THE_WEIGHTS = 0.09
_SMALLEST_CARD = 32 << 30  # a smaller one has no memory to spare
# For CUDA's context, and for what vLLM takes beyond its share when it encodes a long clip.
_HEADROOM_BYTES = 4 << 30
_MOST_PROCESSES = 7  # an H100 has as many NVDEC units
# These decode 1080p faster than an H100 labels it with an 8B model, so the GPUs' memory is better left to the engine.
_ENOUGH_ON_THE_CPU = 36
_MEMORY_ARGUMENTS = ("gpu_memory_utilization", "kv_cache_memory_bytes")
_USUAL_CLIP = SpanInfo(frame_count=300, duration=10, width=1920, height=1080)
_TEXT_TOKENS = 400  # of a clip's running questions and answers, on average


def share_gpus(settings: Settings, recipe: Recipe | None = None) -> Settings:
    """Settle the longest clip, `decode.nvdec_processes`, and the share of memory that vLLM fills."""
    engine, decode = settings.engine, settings.decode
    if engine.kind != "vllm":
        return settings
    sampling = Sampling()
    with suppress(ConfigError):  # whoever uses the recipe reports it
        sampling = (recipe or load_recipe(settings.recipe)).sampling
    if engine.max_clip_tokens is None:
        engine = engine.model_copy(update={"max_clip_tokens": max(LEAST_CLIP_TOKENS, sampling.max_clip_tokens)})
    # Whoever has sized vLLM's memory has left none for decoders, unless they have also asked for them.
    sized = any(name.replace("-", "_") in _MEMORY_ARGUMENTS for name in engine.args)
    if not sized and (cards := _cards()[: gpus_used(engine)]):
        smallest = min(card.total_bytes for card in cards)
        processes = decode.nvdec_processes if _has_nvdec() else 0
        if processes is None:
            processes = min(_wanted(decode), len(cards) * _room_for_decoders(engine, sampling, smallest))
            decode = decode.model_copy(update={"nvdec_processes": processes})
        whole = max(MEMORY_SHARE, min((card.free_bytes - _HEADROOM_BYTES) / card.total_bytes for card in cards))
        # In hundredths, so that a few MiB more or less of free memory change nothing.
        share = round(round(whole, 2) - math.ceil(processes / len(cards)) * _PROCESS_BYTES / smallest, 3)
        if share <= 0:
            raise ConfigError(f"decode.nvdec_processes={processes} would leave vLLM no GPU memory; use fewer")
        engine = engine.model_copy(update={"args": {**engine.args, "gpu_memory_utilization": share}})
    return settings.model_copy(update={"engine": engine, "decode": decode})


def gpus_used(engine: EngineSettings) -> int:
    return Demand.of(engine, {}, 0).gpus if engine.kind == "vllm" else engine.tensor_parallel_size


def usual_clip_tokens(planner: FramePlanner) -> int:
    """What a clip of 10 s at 1080p holds of the KV cache."""
    plan = planner(_USUAL_CLIP)
    return planner.family.video_tokens(plan.count, plan.width, plan.height, _USUAL_CLIP.duration) + _TEXT_TOKENS


def log_kv_cache(engine: Engine, settings: EngineSettings, planner: FramePlanner) -> None:
    if isinstance(engine, VllmEngine):
        size = Demand.of(settings, {}, 0).describe_cache(engine.kv_tokens, usual_clip_tokens(planner))
        log.info("the KV cache is ready", size=size)


def _room_for_decoders(engine: EngineSettings, sampling: Sampling, card_bytes: int) -> int:
    if card_bytes < _SMALLEST_CARD:
        return 0
    files = model_files(engine, download=False)
    stated = files.config("model.safetensors.index.json").get("metadata", {}).get("total_size", 0)
    left = card_bytes - Demand.of(engine, files.config(), stated).weight_bytes_a_gpu
    # Clips of fewer tokens need less of the cache, and pass through the engine faster.
    speed_up = max(1, _token_rate(Sampling()) / _token_rate(sampling))
    return max(0, int(min(_MOST_OF_A_CARD * card_bytes, _MOST_BESIDE_THE_WEIGHTS * speed_up * left) / _PROCESS_BYTES))


def _token_rate(sampling: Sampling) -> float:
    """The most tokens for a second of video."""
    return sampling.fps * sampling.max_pair_tokens / 2


def _wanted(decode: DecodeSettings) -> int:
    cores = granted_cores()
    if cpu_processes(decode, cores) >= _ENOUGH_ON_THE_CPU:
        return 0
    return max(0, min(_MOST_PROCESSES, processes_with_nvdec(cores) - 1))


def _cards() -> list[Gpu]:
    try:
        return read_gpus()[0]
    except GpusUnknown:
        return []


def _has_nvdec() -> bool:
    """A container gets the driver's decoding library only if it asks for it."""
    try:
        ctypes.CDLL("libnvcuvid.so.1")
    except OSError:
        return False
    return True
