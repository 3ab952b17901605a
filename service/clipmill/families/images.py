"""Any model that takes images: each frame is one image, after its time written as text."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Images:
    """`patch` only sizes the frames. What an image costs is the model's affair."""

    name: str = "images"
    patch: int = 32
    group: int = 1
    template_tokens: int = 64
    image_tokens: int | None = None
    """The most that one image costs, where the model gives every image the same size. Else it goes by area."""

    def video_tokens(self, count: int, width: int, height: int, duration: float) -> int:
        # 28 pixels a token is the finest in common use, and some models mark the end of each row.
        by_area = (math.ceil(width / 28) + 1) * math.ceil(height / 28) + 8
        return count * ((self.image_tokens or by_area) + len(f"\nAt {math.ceil(duration):.1f} seconds:"))
