"""Tell a model's family from its configuration or, failing that, from its name."""

import re
from collections.abc import Mapping
from typing import Any

from clipmill.families.images import Images

# Matches a `model_type` such as `qwen3_vl_moe`, and a name such as `Qwen/Qwen3-VL-8B-Instruct`.
_VIDEO_FAMILIES = {"qwen3-vl": re.compile(r"qwen3[-_]?vl|qwen3[._]5", re.IGNORECASE)}


def recognise(name: str, config: Mapping[str, Any]) -> str | None:
    """The family's name. A model that has a `config.json` and no family of its own takes images."""
    for family, pattern in _VIDEO_FAMILIES.items():
        if pattern.search(config.get("model_type") or name):
            return family
    return "images" if config else None


def images_of(config: Mapping[str, Any]) -> Images:
    """The `images` family, with what a model's and its processors' merged configurations say of an image's cost."""
    length = config.get("image_seq_len") or config.get("mm_tokens_per_image")
    tile = config.get("max_image_size", {}).get("longest_edge") if "do_image_splitting" in config else None
    # Up to four markers and line breaks stand around an image.
    return Images(image_tokens=length + 4 if length else None, tile=tile)
