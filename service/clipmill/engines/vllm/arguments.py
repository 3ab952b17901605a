"""The arguments that vLLM is started with."""

from collections.abc import Collection, Mapping
from typing import Any

from clipmill.engines.protocol import Model
from clipmill.engines.vllm.encoder import is_hybrid
from clipmill.errors import ConfigError
from clipmill.nearest import unknown
from clipmill.settings.engine import EngineSettings

# Where the cards cannot be looked at. Encoding a long clip takes more memory than vLLM reckons with.
MEMORY_SHARE = 0.9
_STEP_TOKENS = 2048
# A hybrid's step ends on a block of its cache. This holds eight blocks of Qwen3.5-35B-A3B beside the running answers.
_HYBRID_STEP_TOKENS = 8704
# How near to a video's end a hybrid's questions can start. vLLM hashes each prompt in pieces of this size.
_MATCH_TOKENS = 16
_SMALL_GRAPHS = (1, 2, 4, 8, 16, 24, *range(32, 128, 16), *range(128, 256, 32), *range(256, 768, 128))
_GRAPH_SIZES = (*_SMALL_GRAPHS, *range(768, 4097, 256), *range(4608, _HYBRID_STEP_TOKENS + 1, 512))
# In a step that fits a CUDA graph, FlashAttention 3 keeps its output for each split of the keys. vLLM does not count
# that memory, which with its 32 splits would be 4 GiB for Qwen3.5-35B-A3B. The headroom has this much for it.
_SPLITS_BYTES = 576 << 20
_MOST_SPLITS = 32
_MOST_IMAGES = 256
_LEAST_PART_TOKENS = 4  # a time stamp, two markers and one patch


def users_arguments(settings: EngineSettings) -> dict[str, Any]:
    """`engine.args`, which may be spelt as on vLLM's command line, with the tensor-parallel size among them."""
    theirs = {name.replace("-", "_"): value for name, value in settings.args.items()}
    return {"tensor_parallel_size": settings.tensor_parallel_size, **theirs}


def has_fp8_cache(arguments: Mapping[str, Any]) -> bool:
    return str(arguments.get("kv_cache_dtype")).startswith("fp8")


def engine_arguments(
    settings: EngineSettings, model: Model, known: Collection[str], config: Mapping[str, Any]
) -> dict[str, Any]:
    """Ours, under the user's. The dtype stays `auto`, with which vLLM takes float16 on a card without bfloat16."""
    theirs = users_arguments(settings)
    for name in theirs:
        if name not in known:
            raise ConfigError(f"CLIPMILL_ENGINE__ARGS: {unknown('vLLM argument', name, sorted(known))}")
    as_images = model.family.name == "images"
    parts = model.context_length // _LEAST_PART_TOKENS if model.family.name == "qwen3-vl" else 1
    ours: dict[str, Any] = {
        "model": settings.model,
        "max_model_len": model.context_length,
        "limit_mm_per_prompt": {"image": _MOST_IMAGES, "video": 0} if as_images else {"image": 0, "video": parts},
        "mm_encoder_tp_mode": "data",
        "enable_prefix_caching": True,
        # Outside its own server, vLLM's defaults are too small to fill a GPU.
        "max_num_seqs": 256,
        "max_num_batched_tokens": 16384,
        "gpu_memory_utilization": MEMORY_SHARE,
        # An older clip's requests go first, while its frames are still in the prefix cache.
        "scheduling_policy": "priority",
        # Requests that are sent together then share one copy of their clip's pixels.
        "mm_processor_cache_gb": 1,
        # With free whitespace, a model can pad its answer until the tokens run out.
        "structured_outputs_config": {"backend": "xgrammar", "disable_any_whitespace": True},
    }
    if is_hybrid(config) and theirs.get("enable_prefix_caching") is not False:
        ours["prefix_match_unit"] = _MATCH_TOKENS
    # Some image models cannot split an image between steps.
    if not as_images and theirs.get("enable_chunked_prefill") is not False:
        # Each step then carries a little prefill while it reads the weights for decoding, and fits a CUDA graph.
        # Outside a graph, launching a deep mixture of experts takes the host longer than running it takes the GPU.
        # An FP8 cache holds twice the clips, whose prefill needs twice the step.
        usual = _HYBRID_STEP_TOKENS if is_hybrid(config) else _STEP_TOKENS * (1 + has_fp8_cache(theirs))
        ours["max_num_batched_tokens"] = usual
        compilation = theirs.pop("compilation_config", {})
        if isinstance(compilation, dict) and not any("cudagraph_capture_size" in name for name in compilation):
            step = theirs.get("max_num_batched_tokens")
            most = step if isinstance(step, int) else usual
            sizes = [size for size in _GRAPH_SIZES if size <= most]
            compilation = {"cudagraph_capture_sizes": sizes, **compilation}
            if isinstance(attention := theirs.get("attention_config", {}), dict):
                splits = _attention_splits(config, max(sizes, default=1), float(theirs["tensor_parallel_size"]))
                theirs["attention_config"] = {"flash_attn_max_num_splits_for_cuda_graph": splits, **attention}
        ours["compilation_config"] = compilation
    return ours | theirs


def _attention_splits(config: Mapping[str, Any], step_tokens: int, ranks: float) -> int:
    text = config.get("text_config", config)
    width = text["num_attention_heads"] * text["head_dim"] if text.get("head_dim") else text.get("hidden_size", 1)
    return max(1, min(_MOST_SPLITS, int(_SPLITS_BYTES * ranks / (4 * width * step_tokens))))  # in float32
