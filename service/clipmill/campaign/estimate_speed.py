"""How many tokens a second one GPU computes with a model, from the benchmark's figures and the model's size."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

# What the vision encoder costs for a token, as the parameters of a language model that would cost as much.
_VISION_PARAMETERS = 2.2e9
_SIZE = re.compile(r"(?<![a-z\d.])(\d+(?:\.\d+)?)b(?:-a(\d+(?:\.\d+)?)b)?(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class ModelSize:
    active_parameters: float
    """Those that a token passes through."""
    experts: bool

    @property
    def work(self) -> float:
        return self.active_parameters + _VISION_PARAMETERS


@dataclass(frozen=True)
class Measured:
    model: str
    size: ModelSize
    tokens_per_gpu_second: float


# From docs/reference/benchmarks.md: the engine's rate with the `default` recipe, whose clips compute 6,000 tokens.
_MEASURED = (
    Measured("Qwen3-VL-235B-A22B-FP8", ModelSize(22e9, experts=True), 3.12 * 6000 / 4),
    Measured("Qwen3.5-35B-A3B-FP8", ModelSize(3e9, experts=True), 4.91 * 6000),
    Measured("Qwen3-VL-8B", ModelSize(8e9, experts=False), 3.91 * 6000),
)


def benchmark_speed(name: str, config: Mapping[str, Any]) -> tuple[float, str] | None:
    """The speed, and the measured model that it is scaled from: the nearest in size, of those of the same kind."""
    if (size := _size_in_name(name) or _size_of(config)) is None:
        return None
    alike = (each for each in _MEASURED if each.size.experts == size.experts)
    nearest = min(alike, key=lambda each: max(each.size.work / size.work, size.work / each.size.work))
    return nearest.tokens_per_gpu_second * nearest.size.work / size.work, nearest.model


def _size_in_name(name: str) -> ModelSize | None:
    """As in `Qwen3-VL-8B` and `Qwen3.5-35B-A3B`."""
    found = _SIZE.search(name.rstrip("/").rpartition("/")[2])
    return ModelSize(1e9 * float(found[2] or found[1]), experts=bool(found[2])) if found else None


def _size_of(config: Mapping[str, Any]) -> ModelSize | None:
    text = config.get("text_config", config)
    with suppress(KeyError):
        width, chosen = text["hidden_size"], text.get("num_experts_per_tok")
        shared = text.get("shared_expert_intermediate_size", 0)
        inner = chosen * text["moe_intermediate_size"] + shared if chosen else text["intermediate_size"]
        # Attention takes about four squares of the width, and a gated feed-forward layer three matrices.
        return ModelSize(text["num_hidden_layers"] * width * (4 * width + 3 * inner), experts=bool(chosen))
    return None
