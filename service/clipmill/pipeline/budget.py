"""Fit a recipe into a model's context: what its texts and answers take, and what that leaves for video."""

import math

from clipmill.engines import Model
from clipmill.errors import ConfigError
from clipmill.recipes import Recipe, Task
from clipmill.video.planner import FramePlanner

# Time stamps cost more tokens as they grow; no clip is as long as this.
_LONGEST_SECONDS = 1e6


def spare_tokens(model: Model, task: Task, text: str) -> int:
    """What is left of the context beside this text and the longest answer."""
    return model.context_length - model.family.template_tokens - model.count_tokens(text) - task.generation.max_tokens


def planner_for(recipe: Recipe, model: Model) -> FramePlanner:
    """Raises ConfigError if the recipe cannot fit the model's context."""
    spare = {name: spare_tokens(model, task, task.text) for name, task in recipe.tasks.items()}
    room = min(spare[name] for name, task in recipe.tasks.items() if not task.reads)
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
    return FramePlanner(recipe.sampling, model.family, room)
