"""What the pool's decoder processes are asked to do. All of it can be pickled."""

from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import pairwise
from typing import TYPE_CHECKING

from clipmill.clip import Span
from clipmill.errors import ConfigError
from clipmill.settings.split import SplitSettings
from clipmill.video.shots.found import Found, Scan, find_shots

if TYPE_CHECKING:
    from clipmill.video.video import Video

BLOCK_FRAMES = 768
"""Frames are marked in blocks that begin at multiples of this, so a video gives the same shots in parts as whole."""
# A part also decodes a few hundred frames of its neighbours.
_FEWEST_BLOCKS = 3


def require_opencv() -> None:
    if find_spec("cv2") is None:
        raise ConfigError(
            "splitting videos needs OpenCV: install clipmill again with the extra `shots` "
            "(in a clone, `pip install '.[shots]'`)"
        )


@dataclass(frozen=True)
class FindShots:
    settings: SplitSettings
    span: Span = field(default_factory=Span)

    def __call__(self, video: "Video") -> Found:
        return find_shots([scan_span(self.span, video)], self.settings)


def scan_span(span: Span, video: "Video") -> Scan:
    from clipmill.video.shots.scan import scan

    return scan(video, span, BLOCK_FRAMES)


def divide(span: Span, most: int, video: "Video") -> list[Span]:
    """Consecutive parts of a span, to be scanned side by side. A video that cannot be sought stays whole."""
    frames = video.seekable_frames(span)
    if frames is None or (count := min(most, len(frames) // (_FEWEST_BLOCKS * BLOCK_FRAMES))) < 2:
        return [span]
    inner = (round(frames[len(frames) * part // count] / BLOCK_FRAMES) * BLOCK_FRAMES for part in range(1, count))
    return [Span(start, stop - 1) for start, stop in pairwise([frames.start, *inner, frames.stop])]
