"""Qwen3-VL, and the hybrids from Qwen3.5 on: one video, with a time stamp before each pair of frames."""

import math
from dataclasses import dataclass

from clipmill.clip import Clip
from clipmill.families.family import Layout

VIDEO_PAD = "<|video_pad|>"
# Qwen's processor replaces the template's markers with those of each pair. From transformers 5.10 to 5.24 it keeps
# them too, so they are left out beforehand.
UNMARKED = {f"<|vision_start|>{VIDEO_PAD}<|vision_end|>": VIDEO_PAD}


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
        # Two markers enclose each pair, and on some servers two more enclose the whole.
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
        return Layout([{"type": "video"}], metadata, {"do_sample_frames": False, "do_resize": False}, UNMARKED)
