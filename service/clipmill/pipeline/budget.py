"""Fit a recipe, and then a job's own texts, into a model's context; what they leave is for video."""

import math
from dataclasses import replace

from clipmill.clip import Flag
from clipmill.engines import Model
from clipmill.errors import ConfigError
from clipmill.pipeline.state import Given, JobState
from clipmill.recipes import Recipe, Task
from clipmill.recipes.claims import LONGEST_CLAIM_BYTES
from clipmill.recipes.context import SEPARATOR_TOKENS, quote_context
from clipmill.recipes.verify import question_for, rewriting_text
from clipmill.video.planner import FramePlanner

# Time stamps cost more tokens as they grow; no clip is as long as this.
_LONGEST_SECONDS = 1e6


def spare_tokens(model: Model, task: Task, text: str) -> int:
    """What is left of the context beside this text and the longest answer."""
    return _spare(model, text, task.generation.max_tokens + model.thinking_tokens)


def planner_for(recipe: Recipe, model: Model) -> FramePlanner:
    """Raises ConfigError if the recipe cannot run on this model and its engine."""
    sampling = recipe.sampling
    if math.ceil(sampling.min_frames / model.family.group) * sampling.min_pair_tokens > sampling.max_clip_tokens:
        raise ConfigError(f"recipe {recipe.name!r}: sampling.max_clip_tokens is too low for sampling.min_frames")
    for name, task in recipe.tasks.items():
        if task.verify and (reason := _cannot_verify(model)):
            raise ConfigError(f"recipe {recipe.name!r}: tasks.{name}.verify cannot run, because {reason}")
        if (lack := -_slack(recipe, task, model)) > 0:
            beside = "the answers it reads" if task.reads and not task.needs_frames else "the smallest clip"
            if model.thinking_tokens:
                beside += f" and {model.thinking_tokens} tokens for {model.name} to think, as it always does"
            raise ConfigError(
                f"recipe {recipe.name!r}: tasks.{name} needs {lack} tokens more than the context of "
                f"{model.context_length} holds, with {beside}; "
                "lower generation.max_tokens or sampling.min_pair_tokens, or give the engine a longer context"
            )
    rooms = (_room(recipe, task, model) for task in recipe.tasks.values() if task.needs_frames)
    return FramePlanner(sampling, model.family, min(rooms, default=model.context_length))


def read_metadata(state: JobState, model: Model) -> None:
    """Take the job's given texts and its context into the state, before its frames are planned. Raises JobError."""
    for name, task in state.tasks.items():
        if (text := task.kind.read_job(name, state.job, model.likely_tokens)) is not None:
            state.given[name] = Given(text)
    read_context(state, model)


def read_context(state: JobState, model: Model) -> None:
    """The context is paid for out of the job's room for video, but always leaves enough for the smallest clip."""
    recipe = state.recipe
    if not recipe.context:
        return
    slack = min(_slack(recipe, task, model) for task in recipe.tasks.values()) - SEPARATOR_TOKENS
    most = min(recipe.max_context_tokens, slack)
    state.context, cut = quote_context(recipe.context, state.job.metadata or {}, most, model.count_tokens)
    if cut:
        state.flags.add(Flag.CONTEXT_CUT)
    if state.context:
        cost = model.count_tokens(state.context) + SEPARATOR_TOKENS
        state.planner = replace(state.planner, room=state.planner.room - cost)


def _cannot_verify(model: Model) -> str | None:
    if model.thinking_tokens:
        return f"{model.name} always thinks first, so its first token is not yes or no; use its Instruct version"
    if model.no_top_logprobs:
        return f"it needs the probabilities of yes and no, and {model.no_top_logprobs}"
    return None


def _spare(model: Model, text: str, more_tokens: int) -> int:
    return model.context_length - model.family.template_tokens - model.count_tokens(text) - more_tokens


def _room(recipe: Recipe, task: Task, model: Model) -> int:
    """What the task's longest request leaves of the context."""
    rooms = []
    if task.kind.asks:
        read = sum(recipe.tasks[earlier].generation.max_tokens for earlier in task.reads)
        rooms.append(spare_tokens(model, task, task.text) - read)
    if task.verify:
        rooms.append(_spare(model, question_for(""), LONGEST_CLAIM_BYTES + 1))
    if task.verify and task.verify.unsupported == "rewrite":
        # It quotes the first answer, and may quote all of it again as unsupported.
        rooms.append(spare_tokens(model, task, rewriting_text(task.kind, "", [])) - 2 * task.generation.max_tokens)
    return min(rooms, default=model.context_length)


def _slack(recipe: Recipe, task: Task, model: Model) -> int:
    """The task's room, less the smallest clip if it needs one."""
    sampling, patch = recipe.sampling, model.family.patch
    smallest = model.family.video_tokens(sampling.min_frames, sampling.min_pair_tokens * patch, patch, _LONGEST_SECONDS)
    return _room(recipe, task, model) - (smallest if task.needs_frames else 0)
