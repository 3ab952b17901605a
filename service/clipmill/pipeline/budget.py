"""Choose how many frames to take and at what size, so that prompt and answer always fit the context."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from clipmill.clip import Flag, FramePlan, Shape
from clipmill.engines import Model
from clipmill.errors import ConfigError
from clipmill.families import Family
from clipmill.recipes import Recipe, Sampling, Task

# Time stamps cost more tokens as they grow; no clip is as long as this.
_LONGEST_SECONDS = 1e6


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


def spare_tokens(model: Model, task: Task, text: str) -> int:
    """What is left of the context beside this text and the longest answer."""
    return model.context_length - model.family.template_tokens - model.count_tokens(text) - task.generation.max_tokens


def _largest(low: int, high: int, fits: Callable[[int], bool]) -> int:
    """A number in the range that fits, as high as bisection finds; `low` is taken to fit."""
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if fits(middle) else (low, middle - 1)
    return low


@dataclass(frozen=True)
class Budget:
    """A Planner. Over budget it lowers the resolution, then the frame rate, and then splits the clip."""

    sampling: Sampling
    family: Family
    room: int  # the tokens that the hungriest task leaves for video
    may_split: bool = True

    @classmethod
    def of(cls, recipe: Recipe, model: Model) -> Self:
        """Raises ConfigError if the recipe cannot fit the model's context."""
        spare = {name: spare_tokens(model, task, task.text) for name, task in recipe.tasks.items()}
        room = min(spare[name] for name, task in recipe.tasks.items() if not task.reads)
        budget = cls(recipe.sampling, model.family, room)
        frames, tokens, patch = recipe.sampling.min_frames, recipe.sampling.min_pair_tokens, model.family.patch
        if math.ceil(frames / model.family.group) * tokens > recipe.sampling.max_clip_tokens:
            raise ConfigError(f"recipe {recipe.name!r}: sampling.max_clip_tokens is too low for sampling.min_frames")
        least_video = model.family.video_tokens(frames, tokens * patch, patch, _LONGEST_SECONDS)
        for name, task in recipe.tasks.items():
            read = sum(recipe.tasks[earlier].generation.max_tokens for earlier in task.reads)
            if (lack := (read or least_video) - spare[name]) > 0:
                raise ConfigError(
                    f"recipe {recipe.name!r}: tasks.{name} needs {lack} tokens more than the context of "
                    f"{model.context_length} holds, with {'the answers it reads' if read else 'the smallest clip'}; "
                    "lower generation.max_tokens or sampling.min_pair_tokens, or give the engine a longer context"
                )
        return budget

    @property
    def max_frame_bytes(self) -> int:
        """The most that the frames of any plan take."""
        sampling, family = self.sampling, self.family
        patches = sampling.max_clip_tokens * family.group
        if sampling.max_frames:
            patches = min(patches, sampling.max_frames * sampling.max_pair_tokens)
        return patches * family.patch**2 * 3

    def __call__(self, shape: Shape) -> FramePlan:
        sampling, group = self.sampling, self.family.group
        wanted = max(sampling.min_frames, group * math.floor(shape.duration * sampling.fps / group + 0.5))
        wanted = min(group * math.ceil(wanted / group), shape.frame_count)
        count = allowed = min(wanted, sampling.max_frames or wanted)
        fewest, tokens = sampling.min_pair_tokens, sampling.max_pair_tokens
        if not self._fits(shape, count, tokens):
            if not self._fits(shape, count, fewest):
                groups = _largest(1, count // group, lambda number: self._fits(shape, number * group, fewest))
                count = min(count, groups * group)
            # Even with fewer frames there may be room to spare: some models charge the same for any size.
            tokens = _largest(fewest, tokens, lambda most: self._fits(shape, count, most))

        size = self._size(shape, tokens)
        if self.may_split and count < allowed and count < shape.duration * sampling.min_fps:
            windows = math.ceil(shape.duration / min(sampling.window_seconds, count / sampling.min_fps))
            return FramePlan(count, *size, windows=min(max(2, windows), sampling.max_windows, shape.frame_count))
        doubts = {
            Flag.REDUCED_RESOLUTION: size != self._size(shape, sampling.max_pair_tokens),
            Flag.REDUCED_FRAME_RATE: count < wanted,
        }
        return FramePlan(count, *size, flags=tuple(flag for flag, holds in doubts.items() if holds))

    def _size(self, shape: Shape, most: int) -> tuple[int, int]:
        patch = self.family.patch
        columns, rows = grid_for(shape.width, shape.height, patch, self.sampling.min_pair_tokens, most)
        return columns * patch, rows * patch

    def _fits(self, shape: Shape, count: int, most: int) -> bool:
        width, height = self._size(shape, most)
        patches = math.ceil(count / self.family.group) * width * height // self.family.patch**2
        return (
            patches <= self.sampling.max_clip_tokens
            and self.family.video_tokens(count, width, height, shape.duration) <= self.room
        )
