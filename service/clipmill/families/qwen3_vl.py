"""Qwen3-VL, and Qwen3.5 which shares its processor: one video, with a time stamp before each pair of frames."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Qwen3VL:
    name: str = "qwen3-vl"
    patch: int = 32
    group: int = 2
    template_tokens: int = 64

    def video_tokens(self, count: int, width: int, height: int, duration: float) -> int:
        pixels = math.ceil(width / self.patch) * math.ceil(height / self.patch)
        # A token is at least a byte, whatever the tokenizer.
        stamp = len(f"<{math.ceil(duration):.1f} seconds>")
        # Two markers enclose each pair, and in some versions two more enclose the whole.
        return math.ceil(count / self.group) * (pixels + stamp + 2) + 2
