"""The arguments that vLLM is started with."""

from collections.abc import Collection
from typing import Any

from clipmill.engines.protocol import Model
from clipmill.errors import ConfigError
from clipmill.nearest import unknown
from clipmill.settings.engine import EngineSettings

# vLLM's own 0.92 leaves little: encoding a full batch of frames takes some GiB more than it reckons with.
MEMORY_SHARE = 0.9
_MOST_IMAGES = 256


def engine_arguments(settings: EngineSettings, model: Model, known: Collection[str]) -> dict[str, Any]:
    """Ours, under the user's. The dtype stays `auto`, with which vLLM takes float16 on a card without bfloat16."""
    theirs = {name.replace("-", "_"): value for name, value in settings.args.items()}
    for name in theirs:
        if name not in known:
            raise ConfigError(f"CLIPMILL_ENGINE__ARGS: {unknown('vLLM argument', name, sorted(known))}")
    as_images = model.family.name == "images"
    ours: dict[str, Any] = {
        "model": settings.model,
        "tensor_parallel_size": settings.tensor_parallel_size,
        "max_model_len": model.context_length,
        "limit_mm_per_prompt": {"image": _MOST_IMAGES, "video": 0} if as_images else {"image": 0, "video": 1},
        "mm_encoder_tp_mode": "data",
        "enable_prefix_caching": True,
        # Outside its own server, vLLM's defaults are too small to fill a GPU.
        "max_num_seqs": 256,
        "max_num_batched_tokens": 16384,
        "gpu_memory_utilization": MEMORY_SHARE,
        # With equal priorities this is the order of arrival. Under `fcfs`, vLLM 0.26 puts requests with a grammar
        # first, and a clip's frames have left the prefix cache by the time that its other tasks get their turn.
        "scheduling_policy": "priority",
        # A clip is seen once, and is rendered once for all its tasks. The cache would also allow only one thread.
        "mm_processor_cache_gb": 0,
        # With free whitespace, a model can pad its answer until the tokens run out.
        "structured_outputs_config": {"backend": "xgrammar", "disable_any_whitespace": True},
    }
    return ours | theirs
