"""Choose how many frames to take and at what size, so that prompt and answer always fit the context."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from clipmill.clip import Flag, FramePlan, SpanInfo
from clipmill.families import Family
from clipmill.recipes import Sampling


def grid_for(width: int, height: int, patch: int, fewest: int, most: int) -> tuple[int, int]:
    """Columns and rows of patches: near the picture's own size, within `most` tokens, and truest to its shape."""
    tokens = width * height / patch**2
    scale = math.sqrt(min(max(tokens, fewest), most) / tokens) / patch
    columns, rows = width * scale, height * scale
    grids = [
        (min(max(1, across), most), min(max(1, down), most))
        for across in (math.floor(columns), math.ceil(columns))
        for down in (math.floor(rows), math.ceil(rows))
    ]

    def distortion(grid: tuple[int, int]) -> tuple[float, float]:
        return round(abs(math.log(grid[0] / grid[1] * height / width)), 9), abs(grid[0] * grid[1] - columns * rows)

    return min((grid for grid in grids if grid[0] * grid[1] <= most), key=distortion)


def _largest(low: int, high: int, fits: Callable[[int], bool]) -> int:
    """A number in the range that fits, as high as bisection finds; `low` is taken to fit."""
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if fits(middle) else (low, middle - 1)
    return low


@dataclass(frozen=True)
class FramePlanner:
    """Over budget it lowers the resolution, then the frame rate, and then splits the clip. It runs in a decoder."""

    sampling: Sampling
    family: Family
    room: int  # the tokens that the longest task leaves for video
    may_split: bool = True
    others: Mapping[str, "FramePlanner"] = field(default_factory=dict)  # for further models, from the same decode

    @property
    def max_frame_bytes(self) -> int:
        """The most that the frames of any plan take."""
        sampling, family = self.sampling, self.family
        patches = sampling.max_clip_tokens * family.group
        if sampling.max_frames:
            patches = min(patches, sampling.max_frames * sampling.max_pair_tokens)
        return patches * family.patch**2 * 3 + sum(other.max_frame_bytes for other in self.others.values())

    def __call__(self, span: SpanInfo) -> FramePlan:
        """Another planner that may not split the clip has no say in its flags either."""
        own = self._plan(span, self.may_split)
        others = {name: each._plan(span, self.may_split and each.may_split) for name, each in self.others.items()}
        deciding = [own, *(plan for name, plan in others.items() if self.others[name].may_split)]
        if (windows := max(plan.windows for plan in deciding)) > 1:
            return replace(own, flags=(), windows=windows)
        return replace(own, flags=tuple(dict.fromkeys(flag for plan in deciding for flag in plan.flags)), others=others)

    def _plan(self, span: SpanInfo, may_split: bool) -> FramePlan:
        sampling, group = self.sampling, self.family.group
        wanted = max(sampling.min_frames, group * math.floor(span.duration * sampling.fps / group + 0.5))
        wanted = min(group * math.ceil(wanted / group), span.frame_count)
        count = allowed = min(wanted, sampling.max_frames or wanted)
        fewest, tokens = sampling.min_pair_tokens, sampling.max_pair_tokens
        if not self._fits(span, count, tokens):
            if not self._fits(span, count, fewest):
                groups = _largest(1, count // group, lambda number: self._fits(span, number * group, fewest))
                count = min(count, groups * group)
            # Even with fewer frames there may be room to spare: some models charge the same for any size.
            tokens = _largest(fewest, tokens, lambda most: self._fits(span, count, most))

        size = self._size(span, tokens)
        if may_split and count < allowed and count < span.duration * sampling.min_fps:
            windows = math.ceil(span.duration / min(sampling.window_seconds, count / sampling.min_fps))
            return FramePlan(count, *size, windows=min(max(2, windows), sampling.max_windows, span.frame_count))
        reductions = {
            Flag.REDUCED_RESOLUTION: size != self._size(span, sampling.max_pair_tokens),
            Flag.REDUCED_FRAME_RATE: count < wanted,
        }
        return FramePlan(count, *size, flags=tuple(flag for flag, holds in reductions.items() if holds))

    def _size(self, span: SpanInfo, most: int) -> tuple[int, int]:
        patch = self.family.patch
        columns, rows = grid_for(span.width, span.height, patch, self.sampling.min_pair_tokens, most)
        return columns * patch, rows * patch

    def _fits(self, span: SpanInfo, count: int, most: int) -> bool:
        width, height = self._size(span, most)
        patches = math.ceil(count / self.family.group) * width * height // self.family.patch**2
        return (
            patches <= self.sampling.max_clip_tokens
            and self.family.video_tokens(count, width, height, span.duration) <= self.room
        )
