"""What a model asks of the GPUs, and what that leaves for the KV cache. None of it needs vLLM or the weights."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from clipmill.engines.vllm.admission import KvCache
from clipmill.engines.vllm.arguments import MEMORY_SHARE, has_fp8_cache, users_arguments
from clipmill.engines.vllm.encoder import LEAST_CLIP_TOKENS, EncoderPlan
from clipmill.errors import ConfigError
from clipmill.settings.engine import EngineSettings

# Beside the weights and the KV cache: the vision encoder's activations and cache, and the CUDA graphs.
_WORKING_BYTES = 4 << 30
# With fewer clips than this, most of a step goes into reading the weights.
_ENOUGH_CLIPS = 100
_TEXT_TOKENS = 400  # of a clip's running questions and answers, on average
# Outside vLLM's share of a card: CUDA's context, and what attention and a long clip take beyond vLLM's trial run.
_UNCOUNTED_BYTES = 3328 << 20
# NCCL's buffers and those of vLLM's own all-reduce. vLLM makes them before it starts to count.
_COMMUNICATION_BYTES = 1 << 30
_USUAL_HEADROOM_BYTES = 4 << 30
# The default model's, for a model whose files are not there yet.
_DEFAULT_VISION: Mapping[str, Any] = {"out_hidden_size": 4096, "deepstack_visual_indexes": (8, 16, 24)}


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

    @property
    def state_blocks(self) -> int:
        """vLLM puts a hybrid's layers into groups of one kind and one size, and a block serves one group."""
        kinds = self.config.get("layer_types") or ()
        linear = sum(kind == "linear_attention" for kind in kinds)
        return math.ceil(linear / max(1, len(kinds) - linear))

    def encoder(self, family: str | None, clip_tokens: int | None, context: int | None = None) -> EncoderPlan:
        """`clip_tokens` is `engine.max_clip_tokens`."""
        longest = clip_tokens or LEAST_CLIP_TOKENS
        numbers = {
            name: self.number(name) for name in ("tensor_parallel_size", "encoder_cache_size") & self.arguments.keys()
        }
        return EncoderPlan.of({**self.arguments, **numbers}, family, self.config, min(longest, context or longest))

    def headroom_bytes(self, encoder: EncoderPlan) -> int:
        """What a GPU needs outside vLLM's share."""
        vision = self.config.get("vision_config") or _DEFAULT_VISION
        width = vision.get("out_hidden_size") or self.config.get("hidden_size") or _DEFAULT_VISION["out_hidden_size"]
        token_bytes: int = 2 * width * (1 + len(vision.get("deepstack_visual_indexes") or ()))
        # The ranks' encodings are padded to one length and gathered, and each cached one keeps that whole buffer.
        cache_bytes = encoder.cache_tokens * token_bytes * encoder.ranks
        return _UNCOUNTED_BYTES + cache_bytes + _COMMUNICATION_BYTES * (self.gpus > 1)

    def memory_share(self, encoder: EncoderPlan, free_bytes: int, total_bytes: int) -> float:
        """vLLM's `gpu_memory_utilization`. A small card cannot spare the usual headroom, and keeps a tenth."""
        usual = max(MEMORY_SHARE, (free_bytes - _USUAL_HEADROOM_BYTES) / total_bytes)
        return usual - max(0, self.headroom_bytes(encoder) - _USUAL_HEADROOM_BYTES) / total_bytes

    def kv_cache(self, allowed_bytes: float) -> KvCache | None:
        """An estimate for all copies of the model together, if vLLM may use so much of each GPU."""
        config, size = self.config, self.number("tensor_parallel_size")
        try:
            kinds = config.get("layer_types") or [""] * config["num_hidden_layers"]
            layers = sum(kind != "linear_attention" for kind in kinds) / self.number("pipeline_parallel_size")
            heads = config.get("num_key_value_heads") or config["num_attention_heads"]
            width = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
            layer_bytes = 2 * math.ceil(heads / size) * width * (1 if has_fp8_cache(self.arguments) else 2)
            # A block is as large as one layer's state, which is float32.
            shape = ("linear_num_value_heads", "linear_key_head_dim", "linear_value_head_dim")
            block = (
                math.ceil(4 * math.prod(config[name] for name in shape) / size / layer_bytes)
                if self.state_blocks
                else 1
            )
        except KeyError:
            return None
        left = self.arguments.get("kv_cache_memory_bytes") and self.number("kv_cache_memory_bytes")
        left = left or allowed_bytes - self.weight_bytes_a_gpu - _WORKING_BYTES
        tokens = max(0, int(left / layer_bytes / layers * self.number("data_parallel_size")))
        return KvCache(round(tokens, -3), block, self.state_blocks)

    def describe_cache(self, cache: KvCache, video_tokens: int) -> str:
        """How many clips fit and, if they are few, what would make them more."""
        clips = cache.tokens // (cache.held_by(video_tokens) + cache.held_by(_TEXT_TOKENS))
        text = f"{cache.tokens:,} tokens hold {clips} clips of 10 s at once"
        if clips >= _ENOUGH_CLIPS * self.number("data_parallel_size"):
            return text
        ways = ["a recipe with fewer video tokens", "GPUs with more memory"]
        if not has_fp8_cache(self.arguments):
            ways.append("engine.args.kv_cache_dtype=fp8, which doubles them but changes the answers")
        return f"{text}; more would be faster, and fit with {', '.join(ways[:-1])} or {ways[-1]}"
