"""Families of models: how each sizes frames, what they cost, and how they stand in a prompt. Pure."""

from clipmill.families.family import Family
from clipmill.families.images import Images
from clipmill.families.qwen3_vl import Qwen3VL

FAMILIES: dict[str, Family] = {family.name: family for family in (Qwen3VL(), Images())}

__all__ = ["FAMILIES", "Family"]
