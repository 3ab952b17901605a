"""Why a clip was not decoded in the fastest way."""

from collections import Counter
from enum import StrEnum
from typing import Literal, NamedTuple


class Reason(StrEnum):
    FORMAT = "format"
    TIMESTAMPS = "timestamps"
    KEYFRAMES = "keyframes"
    DAMAGE = "damage"
    PARAMETERS = "parameters"
    INTERLACED = "interlaced"
    GPU_UNSUPPORTED = "gpu_unsupported"
    GPU_ERROR = "gpu_error"


class Fallback(NamedTuple):
    way: Literal["seeking", "nvdec"]  # the one that was given up
    reason: Reason


unreported = Counter[Fallback]()
"""The fall-backs of this process's decoders that its metrics have yet to count."""
