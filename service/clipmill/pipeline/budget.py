"""Fit a recipe, and then a job's own texts, into a model's context; what they leave is for video."""

import math
from collections.abc import Mapping
from dataclasses import replace

from clipmill.clip import Flag, Role
from clipmill.engines import Model
from clipmill.errors import ConfigError
from clipmill.pipeline.state import Given, JobState
from clipmill.recipes import Recipe, Task
from clipmill.recipes.claims import LONGEST_CLAIM_BYTES
from clipmill.recipes.context import SEPARATOR_TOKENS, quote_context, quote_read
from clipmill.recipes.verify import rewriting_text
from clipmill.schema.timed import is_timed
from clipmill.settings.engine import MAIN
from clipmill.video.planner import FramePlanner

# Time stamps cost more tokens as they grow; no clip is as long as this.
_LONGEST_SECONDS = 1e6
# Of the speech in the longest clip that is seen whole.
_MOST_TIMED_TOKENS = 3072


def spare_tokens(model: Model, task: Task, text: str) -> int:
    """What is left of the context beside this text and the longest answer."""
    return _spare(model, text, task.generation.max_tokens + model.thinking_tokens)


def planner_for(recipe: Recipe, model: Model | None, named: Mapping[str, Model] | None = None) -> FramePlanner:
    """Plans each model's frames. Raises ConfigError if the recipe cannot run on these models and their engines."""
    models = {**(named or {}), **({MAIN: model} if model else {})}
    recipe.require_models(models)
    planners = {name: planner_on(recipe, name, models[name]) for name in recipe.models}
    if not (viewers := _viewers(recipe)):
        first = models[recipe.first_model]
        return FramePlanner(recipe.sampling, first.family, first.context_length)
    # A judge gets fewer frames rather than a say in the windows, since checking must not change what is written.
    others = {name: replace(planners[name], may_split=_writes_from_frames(recipe, name)) for name in viewers[1:]}
    return replace(planners[viewers[0]], others=others)


def planner_on(recipe: Recipe, name: str, model: Model) -> FramePlanner:
    """For the requests that go to the model of this name. Raises ConfigError."""
    sampling = recipe.sampling
    if math.ceil(sampling.min_frames / model.family.group) * sampling.min_pair_tokens > sampling.max_clip_tokens:
        raise ConfigError(f"recipe {recipe.name!r}: sampling.max_clip_tokens is too low for sampling.min_frames")
    for key, task in recipe.tasks.items():
        if name in task.models and task.kind.role is not model.role:
            raise ConfigError(
                f"recipe {recipe.name!r}: tasks.{key} needs a model that can {task.kind.role}, and {model.name} is "
                f"here to {model.role}; give the task another `model`, from the settings' `models`"
            )
        if task.checker == name and (reason := _cannot_verify(model)):
            raise ConfigError(f"recipe {recipe.name!r}: tasks.{key}.verify cannot run, because {reason}")
        if (lack := -_slack(recipe, key, name, model)) > 0:
            beside = "the answers it reads" if task.reads and not task.needs_frames else "the smallest clip"
            owner = "the engine" if name == MAIN else f"models.{name}"
            if model.thinking_tokens:
                beside += f" and {model.thinking_tokens} tokens for {model.name} to think, as it always does"
            raise ConfigError(
                f"recipe {recipe.name!r}: tasks.{key} needs {lack} tokens more than the context of "
                f"{model.context_length} holds, with {beside}; lower generation.max_tokens or "
                f"sampling.min_pair_tokens, or give {owner} a longer context"
            )
    rooms = (_room(recipe, key, name, model) for key, task in recipe.tasks.items() if task.models.get(name))
    return FramePlanner(sampling, model.family, min(rooms, default=model.context_length))


def _writes_from_frames(recipe: Recipe, name: str) -> bool:
    return any(task.writer == name and task.kind.sees_video for task in recipe.tasks.values())


def _viewers(recipe: Recipe) -> list[str]:
    """The models that get frames in a prompt. The first one's are those of `details.frames`, and are embedded."""
    prompted = [task for task in recipe.tasks.values() if task.kind.role is Role.GENERATE]
    shown = (name for name in recipe.models if any(task.models.get(name) for task in prompted))
    return sorted(shown, key=lambda name: (not _writes_from_frames(recipe, name), name != MAIN))


def read_job(state: JobState, models: Mapping[str, Model]) -> None:
    """Take the job's given texts and its context into the state, before its frames are planned. Raises JobError."""
    for name, task in state.tasks.items():
        if (
            given := task.kind.read_job(name, state.job, models[task.checker or state.recipe.first_model].likely_tokens)
        ) is None:
            continue
        if given.value is None:
            state.answers[name] = None
        else:
            state.given[name] = Given(given.value)
    read_context(state, models)


def read_context(state: JobState, models: Mapping[str, Model]) -> None:
    """The job's texts are paid for out of its room for video, but the context leaves enough for the smallest clip."""
    recipe, had = state.recipe, state.job.answers or {}
    if not (recipe.context or had):
        return
    writers = {key: task.writer for key, task in recipe.tasks.items() if task.kind.asks or task.rewrites}
    costs = {
        key: sum(
            _read_tokens(models[name], read, had[read])
            for read in recipe.tasks[key].reads
            if read in had and (read == key or read not in recipe.tasks)
        )
        for key, name in writers.items()
    }

    def count_tokens(text: str) -> int:
        return max(models[name].count_tokens(text) for name in {*writers.values()})

    if writers and recipe.context:
        slack = min(_slack(recipe, key, name, models[name]) - costs[key] for key, name in writers.items())
        most = min(recipe.max_context_tokens, slack - SEPARATOR_TOKENS)
        state.context, cut = quote_context(recipe.context, state.job.metadata or {}, most, count_tokens)
        state.flags.update([Flag.CONTEXT_CUT] if cut else [])

    def narrowed(planner: FramePlanner, name: str) -> FramePlanner:
        seeing = [costs[key] for key in writers if writers[key] == name and recipe.tasks[key].models[name]]
        context = models[name].count_tokens(state.context) + SEPARATOR_TOKENS if state.context else 0
        return replace(planner, room=planner.room - max(seeing) - context) if seeing else planner

    if viewers := _viewers(recipe):
        others = {name: narrowed(planner, name) for name, planner in state.planner.others.items()}
        state.planner = replace(narrowed(state.planner, viewers[0]), others=others)


def _read_tokens(model: Model, name: str, answer: object) -> int:
    """A window reads only the timed texts of its own seconds."""
    tokens = model.count_tokens(quote_read(name, answer)) + SEPARATOR_TOKENS
    return min(tokens, _MOST_TIMED_TOKENS) if is_timed(answer) else tokens


def _cannot_verify(model: Model) -> str | None:
    if model.thinking_tokens:
        return f"{model.name} always thinks first, so its first token is not yes or no; use its Instruct version"
    if model.no_top_logprobs:
        return f"it needs the probabilities of yes and no, and {model.no_top_logprobs}"
    return None


def _spare(model: Model, text: str, more_tokens: int) -> int:
    return model.context_length - model.family.template_tokens - model.count_tokens(text) - more_tokens


def _room(recipe: Recipe, key: str, name: str, model: Model) -> int:
    """What the task's longest request to the model leaves of its context."""
    task, rooms = recipe.tasks[key], []
    if task.writer == name and task.kind.asks:
        earlier = (recipe.tasks[each] for each in task.reads if each in recipe.tasks.keys() - {key})
        read = sum(_MOST_TIMED_TOKENS if each.hears else each.generation.max_tokens for each in earlier)
        rooms.append(spare_tokens(model, task, task.text) - read)
    if task.verify and task.checker == name:
        rooms.append(_spare(model, task.verify.question_for(""), LONGEST_CLAIM_BYTES + 1))
    if task.writer == name and task.rewrites:
        # It quotes the first answer, and may quote all of it again as unsupported.
        rooms.append(spare_tokens(model, task, rewriting_text(task.kind, "", [])) - 2 * task.generation.max_tokens)
    return min(rooms, default=model.context_length)


def _slack(recipe: Recipe, key: str, name: str, model: Model) -> int:
    """The task's room, less the smallest clip if the model is shown one."""
    sampling, patch = recipe.sampling, model.family.patch
    smallest = model.family.video_tokens(sampling.min_frames, sampling.min_pair_tokens * patch, patch, _LONGEST_SECONDS)
    return _room(recipe, key, name, model) - (smallest if recipe.tasks[key].models.get(name) else 0)
