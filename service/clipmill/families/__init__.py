"""Families of models: how each sizes frames, what they cost, and how they stand in a prompt. Pure."""

from dataclasses import replace

from clipmill.clip import Clip
from clipmill.families.family import Family, Layout
from clipmill.families.images import Images
from clipmill.families.qwen3_vl import Qwen3VL
from clipmill.families.qwen25_vl import Qwen25VL

__all__ = ["FAMILIES", "Family", "Layout", "fill_last_group", "message_content"]

FAMILIES: dict[str, Family] = {family.name: family for family in (Qwen3VL(), Qwen25VL(), Images())}


def fill_last_group(clip: Clip, family: Family) -> Clip:
    """The clip with its last frame repeated until the frames make whole groups."""
    count = len(clip.seconds)
    if count % family.group == 0:
        return clip
    order = [*range(count), *[count - 1] * (-count % family.group)]
    return replace(
        clip,
        pixels=clip.pixels[order],
        indices=tuple(clip.indices[at] for at in order),
        seconds=tuple(clip.seconds[at] for at in order),
    )


def message_content(family: Family, layout: Layout, text: str) -> str | list[dict[str, str]]:
    """The frames and then the text, in the form that the family's chat templates take."""
    if family.image_tag:
        return layout.as_text(family.image_tag) + text
    return [*layout.parts, {"type": "text", "text": text}]
