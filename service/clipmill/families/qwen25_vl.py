"""Qwen2.5-VL: one video, whose pairs of frames are placed in time by their positions, at one spacing."""

import math
from dataclasses import dataclass

from clipmill.clip import Clip
from clipmill.families.family import Layout


@dataclass(frozen=True)
class Qwen25VL:
    name: str = "qwen2.5-vl"
    patch: int = 28
    group: int = 2
    template_tokens: int = 128  # the template adds a system prompt
    image_tag: None = None

    def video_tokens(self, count: int, width: int, height: int, duration: float) -> int:
        # Two markers enclose the video.
        return math.ceil(count / self.group) * math.ceil(width / self.patch) * math.ceil(height / self.patch) + 2

    def layout(self, clip: Clip) -> Layout:
        # A frame that only fills the last pair takes no time.
        gaps = len(set(clip.seconds)) - 1
        spacing = (clip.seconds[-1] - clip.seconds[0]) / gaps if gaps else clip.duration
        spacing = max(spacing, 0.001)
        # The processor derives the rate from the share of a video's frames that it is given, so it is given all.
        count = len(clip.seconds)
        metadata = {
            "fps": 1 / spacing,
            "frames_indices": list(range(count)),
            "total_num_frames": count,
            "duration": count * spacing,
        }
        return Layout([{"type": "video"}], metadata, {"do_sample_frames": False, "do_resize": False})
