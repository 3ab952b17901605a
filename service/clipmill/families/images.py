"""Any model that takes images: each frame is one image, after its time written as text."""

import math
from dataclasses import dataclass

from clipmill.clip import Clip
from clipmill.families.family import Layout


def _stamp(seconds: float) -> str:
    return f"\nAt {seconds:.1f} seconds:"


@dataclass(frozen=True)
class Images:
    """`patch` only sizes the frames. What an image costs is the model's affair."""

    name: str = "images"
    patch: int = 32
    group: int = 1
    template_tokens: int = 64
    image_tag: str | None = None
    image_tokens: int | None = None
    """The most that one image costs, where the model gives every image the same size. Else it goes by area."""
    tile: int | None = None
    """The side of a tile, where the processor would cut each image into many tiles unless told not to."""
    least_pixels: int = 0
    """The area to which the processor enlarges a small image."""

    def video_tokens(self, count: int, width: int, height: int, duration: float) -> int:
        scale = max(1, math.sqrt(self.least_pixels / (width * height)))
        # 28 pixels a token is the finest in common use, and some models mark the end of each row.
        by_area = (math.ceil(width * scale / 28) + 1) * math.ceil(height * scale / 28) + 8
        return count * ((self.image_tokens or by_area) + len(_stamp(math.ceil(duration))))

    def layout(self, clip: Clip) -> Layout:
        parts = [part for time in clip.seconds for part in ({"type": "text", "text": _stamp(time)}, {"type": "image"})]
        options = {"do_image_splitting": False, "size": {"longest_edge": self.tile}} if self.tile else {}
        return Layout(parts, None, options)
