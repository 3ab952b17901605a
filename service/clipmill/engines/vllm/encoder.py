"""How videos reach vLLM's vision encoder, and the room that they get there. None of it needs vLLM."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

LEAST_CLIP_TOKENS = 16384
# So many tokens wait beside the longest clip, so that the next clip is there when one is prefilled.
_NEXT_CLIP_TOKENS = 8192
# vLLM makes room for the longest video that Qwen3-VL's processor would give, whatever it is told.
_LONGEST_QWEN_VIDEO = 12288
# A hybrid takes several large steps over a video.
_HYBRID_ADMITTED_TOKENS = 24576
# Questions need the encoding of their clip's last frames, and a hybrid's KV cache holds over a hundred clips.
_HYBRID_KEPT_TOKENS = 65536


def is_hybrid(config: Mapping[str, Any]) -> bool:
    """Whether some layers keep a recurrent state, and no keys and values."""
    return "linear_attention" in (config.get("text_config", config).get("layer_types") or ())


@dataclass(frozen=True)
class EncoderPlan:
    """A *part* is a run of frame pairs that vLLM takes as a video of its own.

    Qwen3-VL encodes each pair alone and gives each its own time stamp, so cutting a video changes no token.
    """

    divisible: bool
    ranks: int
    """How many GPUs each hold a whole encoder. vLLM gives each part to one of them."""
    step_tokens: int
    """The most that one step encodes, and so the longest part."""
    cache_tokens: int
    admitted_tokens: int
    """Of the clips that are in the engine and not yet prefilled."""

    @classmethod
    def of(cls, arguments: Mapping[str, Any], family: str | None, config: Mapping[str, Any], longest: int) -> Self:
        """`arguments` are vLLM's, with the tensor-parallel size among them. `longest` is a clip's most tokens."""
        # Pruning compares each pair with the one before it, and a user may have allowed only one video.
        divisible = family == "qwen3-vl" and not arguments.keys() & {"video_pruning_rate", "limit_mm_per_prompt"}
        whole = arguments.get("mm_encoder_tp_mode", "data") == "data"
        ranks = int(arguments["tensor_parallel_size"]) if whole else 1
        admitted = longest + _NEXT_CLIP_TOKENS
        step, cache = (_LONGEST_QWEN_VIDEO,) * 2 if divisible and ranks > 1 else (longest, admitted)
        if is_hybrid(config):
            admitted += _HYBRID_ADMITTED_TOKENS
            cache += _HYBRID_ADMITTED_TOKENS + _HYBRID_KEPT_TOKENS
        if stated := arguments.get("encoder_cache_size"):
            cache, admitted = int(stated), min(admitted, int(stated))
        return cls(divisible, ranks, step, cache, admitted)

    def parts(self, pairs: int, *, revisited: bool) -> list[range]:
        """The pairs of each part."""
        if self.divisible and self.ranks > 1:
            # A step then holds several parts, and every GPU encodes some.
            return [range(pair, pair + 1) for pair in range(pairs)]
        if self.divisible and revisited and pairs > 1:
            # The prefix cache ends a few tokens short of the video's end. For those, only this part need be kept.
            return [range(pairs - 1), range(pairs - 1, pairs)]
        return [range(pairs)]
