"""What a model asks of the GPUs, and what that leaves for the KV cache. None of it needs vLLM or the weights."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from clipmill.engines.vllm.arguments import has_fp8_cache, users_arguments
from clipmill.errors import ConfigError
from clipmill.settings.engine import EngineSettings

# Beside the weights and the KV cache: the vision encoder's activations and cache, and the CUDA graphs.
_WORKING_BYTES = 4 << 30
# With fewer clips than this, most of a step goes into reading the weights.
_ENOUGH_CLIPS = 100


@dataclass(frozen=True)
class Demand:
    arguments: Mapping[str, Any]
    """vLLM's, with the tensor-parallel size among them."""
    config: Mapping[str, Any]
    """The language model's."""
    weight_bytes: int

    @classmethod
    def of(cls, settings: EngineSettings, config: Mapping[str, Any], weight_bytes: int) -> Self:
        return cls(users_arguments(settings), {**config, **config.get("text_config", {})}, weight_bytes)

    def number(self, name: str, default: float = 1) -> float:
        try:
            if (number := float(self.arguments.get(name, default))) > 0:
                return number
        except (TypeError, ValueError):
            pass
        raise ConfigError(f"engine.args.{name} is {self.arguments[name]!r}; give a number above 0")

    @property
    def shards(self) -> int:
        """How many GPUs share one copy of the weights."""
        return math.ceil(self.number("tensor_parallel_size") * self.number("pipeline_parallel_size"))

    @property
    def gpus(self) -> int:
        return math.ceil(self.shards * self.number("data_parallel_size"))

    @property
    def weight_bytes_a_gpu(self) -> float:
        # vLLM runs a float32 checkpoint in 16 bits.
        saved_as = self.config.get("dtype") or self.config.get("torch_dtype")
        halved = saved_as == "float32" and self.arguments.get("dtype") not in ("float32", "float")
        return self.weight_bytes / self.shards / (2 if halved else 1)

    def kv_tokens(self, allowed_bytes: float) -> int | None:
        """An estimate for all copies of the model together, if vLLM may use so much of each GPU."""
        config = self.config
        try:
            kinds = config.get("layer_types") or [""] * config["num_hidden_layers"]
            layers = sum(kind != "linear_attention" for kind in kinds) / self.number("pipeline_parallel_size")
            heads = config.get("num_key_value_heads") or config["num_attention_heads"]
            width = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        except KeyError:
            return None
        heads = math.ceil(heads / self.number("tensor_parallel_size"))
        token_bytes = 2 * layers * heads * width * (1 if has_fp8_cache(self.arguments) else 2)
        left = self.arguments.get("kv_cache_memory_bytes") and self.number("kv_cache_memory_bytes")
        left = left or allowed_bytes - self.weight_bytes_a_gpu - _WORKING_BYTES
        return max(0, int(left / token_bytes * self.number("data_parallel_size")))

    def describe_cache(self, kv_tokens: int, clip_tokens: int) -> str:
        """How many clips fit and, if they are few, what would make them more."""
        clips = kv_tokens // clip_tokens
        text = f"{kv_tokens:,} tokens hold {clips} clips of 10 s at once"
        if clips >= _ENOUGH_CLIPS * self.number("data_parallel_size"):
            return text
        ways = ["a recipe with fewer video tokens", "GPUs with more memory", "decode.nvdec_processes=0"]
        if not has_fp8_cache(self.arguments):
            ways.append("engine.args.kv_cache_dtype=fp8, which doubles them but changes the answers")
        return f"{text}; more would be faster, and fit with {', '.join(ways[:-1])} or {ways[-1]}"
