"""Tell a model's family from its processor's class, its configuration or, failing that, from its name."""

import re
from collections.abc import Mapping
from typing import Any

from clipmill.families.images import Images

# Each matches a `model_type` such as `qwen3_vl_moe`, and a name such as `Qwen/Qwen3-VL-8B-Instruct`.
# Qwen3.6 and 3.8 have the architecture and the `model_type` of Qwen3.5.
_PHI = re.compile(r"phi3_v|phi-?3(\.5)?-vision", re.IGNORECASE)
_GEMMA = re.compile(r"gemma-?3", re.IGNORECASE)
_PATTERNS = {
    "qwen3-vl": re.compile(r"qwen3[-_]?vl|qwen3[._][5-9]", re.IGNORECASE),
    "qwen2.5-vl": re.compile(r"qwen2[._]5[-_]?vl", re.IGNORECASE),
    "images": re.compile(f"{_PHI.pattern}|{_GEMMA.pattern}", re.IGNORECASE),
}
# The processor lays out the frames, and newer models reuse one under a model type of their own.
_PROCESSORS = {"Qwen3VLProcessor": "qwen3-vl", "Qwen2_5_VLProcessor": "qwen2.5-vl"}


def recognise(name: str, config: Mapping[str, Any], processor: str | None = None) -> str | None:
    """The family's name. A model that has a `config.json` and no family of its own takes images."""
    if processor in _PROCESSORS:
        return _PROCESSORS[processor]
    for family, pattern in _PATTERNS.items():
        if pattern.search(config.get("model_type") or name):
            return family
    return "images" if config else None


def images_of(name: str, config: Mapping[str, Any]) -> Images:
    """The `images` family, with what a model's and its processors' merged configurations say of an image's cost."""
    if _PHI.search(config.get("model_type") or name):
        return _phi(config.get("num_crops") or (4 if "3.5" in name else 16))
    length = config.get("image_seq_len") or config.get("mm_tokens_per_image") or (256 if _GEMMA.search(name) else None)
    tile = config.get("max_image_size", {}).get("longest_edge") if "do_image_splitting" in config else None
    size = config.get("size") if "merge_size" in config else None  # Qwen's processors give areas here
    least_pixels = config.get("min_pixels") or (size or {}).get("shortest_edge") or 0
    # Up to four markers and line breaks stand around an image.
    return Images(image_tokens=length + 4 if length else None, tile=tile, least_pixels=least_pixels)


def _phi(crops: int) -> Images:
    """Phi-3-vision and Phi-3.5-vision scale an image of any size to fill up to `crops` crops."""
    # Each crop, and a view of the whole, is 12 rows of 12 tokens. A token ends each row, so a column of crops
    # costs the most. One token parts the whole from the crops, and the text after an image gains up to four.
    return Images(image_tokens=(crops + 1) * 12 * 13 + 1 + 4, image_tag="<|image_{number}|>\n")
