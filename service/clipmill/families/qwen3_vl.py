"""Qwen3-VL, and Qwen3.5 which shares its processor: one video, with a time stamp before each pair of frames."""

import math
from dataclasses import dataclass

from clipmill.clip import Clip
from clipmill.families.family import Layout


@dataclass(frozen=True)
class Qwen3VL:
    name: str = "qwen3-vl"
    patch: int = 32
    group: int = 2
    template_tokens: int = 64
    image_tag: None = None

    def video_tokens(self, count: int, width: int, height: int, duration: float) -> int:
        pixels = math.ceil(width / self.patch) * math.ceil(height / self.patch)
        # A token is at least a byte, whatever the tokenizer.
        stamp = len(f"<{math.ceil(duration):.1f} seconds>")
        # Two markers enclose each pair, and in some versions two more enclose the whole.
        return math.ceil(count / self.group) * (pixels + stamp + 2) + 2

    def layout(self, clip: Clip) -> Layout:
        # A frame's time is taken to be index / fps. Milliseconds as indices make that true at any frame rate.
        indices = [round(time * 1000) for time in clip.seconds]
        metadata = {
            "fps": 1000.0,
            "frames_indices": indices,
            "total_num_frames": max(round(clip.duration * 1000), indices[-1] + 1),
            "duration": clip.duration,
        }
        return Layout([{"type": "video"}], metadata, {"do_sample_frames": False, "do_resize": False})
