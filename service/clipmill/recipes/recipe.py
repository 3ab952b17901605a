"""The recipe: sampling and tasks."""

import hashlib
import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from clipmill.clip import Role
from clipmill.errors import Code, ConfigError, JobError, Stage
from clipmill.nearest import misspelt, unknown
from clipmill.recipes.skip import SkipRules
from clipmill.recipes.task import Task
from clipmill.recipes.taxonomy import Text
from clipmill.recipes.verify import QUESTION, REWRITE_PROMPT, SPLIT_PROMPT
from clipmill.recipes.when import Condition, ValuePath
from clipmill.schema.job import RESERVED_NAMES, Job
from clipmill.settings.engine import MAIN
from clipmill.settings.section import Section

# These keys count in a recipe's hash even at their defaults. Any other counts only where a recipe uses it.
_V1_KEYS = frozenset({
    "schema_version", "sampling", "tasks", "fps", "min_frames", "max_frames", "min_pair_tokens", "max_pair_tokens",
    "max_clip_tokens", "min_fps", "window_seconds", "max_windows", "prompt", "language", "categories", "json_schema",
    "reads", "summary_prompt", "generation", "checks", "max_tokens", "min_tokens", "temperature", "top_p", "top_k",
    "presence_penalty", "repetition_penalty", "seed", "logit_bias", "attempts", "short_bytes", "refusals", "means",
    "sub_tags", "overrides", "choices", "many",
})  # fmt: skip
_PLACEHOLDER = re.compile(r"\{\s*(?:metadata\.)?([^\W\d][\w.-]*)\s*\}")


class Sampling(Section):
    fps: PositiveFloat = Field(default=2, allow_inf_nan=False)
    """Frames a second."""
    min_frames: PositiveInt = 4
    """The fewest frames to take. A clip with fewer frames gives all that it has."""
    max_frames: PositiveInt | None = None
    """The most frames to take. A longer clip gets a lower frame rate, not windows."""
    min_pair_tokens: PositiveInt = 128
    """Roughly the fewest tokens for a pair of frames. Smaller frames are enlarged."""
    max_pair_tokens: PositiveInt = 512
    """The most tokens for a pair of frames. For Qwen3-VL a token is 32×32 pixels."""
    max_clip_tokens: PositiveInt = 10240
    """The most tokens for all frames of one request."""
    min_fps: NonNegativeFloat = 1
    """A clip that would only fit at a lower frame rate is split into windows. 0 turns windows off."""
    window_seconds: PositiveFloat = 60
    """The longest window. Windows get longer if a clip would need more than `max_windows`."""
    max_windows: int = Field(default=180, ge=2)
    """The most windows."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        for low, high in (("min_frames", "max_frames"), ("min_pair_tokens", "max_pair_tokens")):
            if getattr(self, high) is not None and getattr(self, low) > getattr(self, high):
                raise ValueError(f"{low} {getattr(self, low)} is above {high} {getattr(self, high)}")
        return self


class Recipe(Section):
    schema_version: Literal[1] = 1
    name: Text
    """Shown in every result. The default is the file's name."""
    sampling: Sampling = Sampling()
    context: tuple[Text, ...] = ()
    """Keys of the job's metadata that the model is shown, as quoted data."""
    max_context_tokens: PositiveInt = 2048
    """The most tokens of a job's `context`. What is longer is cut, and flagged."""
    skip: SkipRules = Field(default_factory=dict)
    """Rules on `details.measurements`, by measurement. The first that matches ends the job before the engine."""
    tasks: dict[Text, Task] = Field(min_length=1)
    """Each answer stands in the result under its task's name."""

    @model_validator(mode="after")
    def _usable_tasks(self) -> Self:
        for name, task in self.tasks.items():
            if name in RESERVED_NAMES:
                raise ValueError(f"tasks.{name}: a job or a result has a field of this name; choose another")
            if not re.fullmatch(r"[\w-]{1,64}", name):
                raise ValueError(f"tasks.{name}: a task's name is up to 64 letters, digits, `_` and `-`")
            for read in task.reads:
                with _at(f"tasks.{name}.reads"):
                    if (earlier := self._earlier(read, name)) and earlier.kind.role is Role.EMBED:
                        raise ValueError(f"{read!r} is a vector, which no model can read; test its scores with `when`")
            for path, condition in (task.when or {}).items():
                with _at(f"tasks.{name}.when.{path}"):
                    self._check_condition(name, ValuePath.parse(path), condition)
        return self

    def _earlier(self, wanted: str, name: str) -> Task | None:
        """The task that gives this one an input, or None if the job must. Raises ValueError."""
        order = [*self.tasks]
        if wanted in order[order.index(name) + 1 :]:
            raise ValueError(f"{wanted!r} must stand before the task that needs it")
        if wanted not in order and misspelt(wanted, order[: order.index(name)]):
            raise ValueError(unknown("task", wanted, order))
        return None if wanted == name else self.tasks.get(wanted)

    def _check_condition(self, name: str, path: ValuePath, condition: Condition) -> None:
        task = self._earlier(path.task, name) if path.task else None
        if path.source == "answer":
            if task:
                path.check_schema(task.answer_schema or {"type": "string"}, condition)
            return
        key = {"confidence": "categories", "support": "verify", "scores": "embed"}.get(path.source)
        if key and not (task and getattr(task, key)):
            raise ValueError(
                f"no earlier task {path.task!r} has `{key}`. A job brings only answers, so choose clips by the "
                f"{path.source} of an earlier pass with `submit --where`"
            )
        if task and path.keys and path.keys[0] not in task.kind.score_names:
            raise ValueError(unknown("pair", path.keys[0], task.kind.score_names))
        if condition.among or condition.outside or not all(0 <= bound <= 1 for bound in condition.bounds):
            raise ValueError("this is a number from 0 to 1; test it with `over` or `under`, in that range")

    @cached_property
    def models(self) -> list[str]:
        """Those that its tasks ask."""
        return [*dict.fromkeys(model for task in self.tasks.values() for model in task.models)]

    @property
    def first_model(self) -> str:
        """The one that `details.model` names: the main one, unless the recipe asks only others."""
        return MAIN if MAIN in self.models or not self.models else self.models[0]

    def role_of(self, model: str) -> Role | None:
        return next((task.kind.role for task in self.tasks.values() if model in task.models), None)

    def require_models(self, known: Collection[str]) -> None:
        """Raises ConfigError."""
        if self.first_model == MAIN and MAIN not in known:
            raise ConfigError(
                f"recipe {self.name!r} needs the main model, which is not loaded since the recipe in the settings does "
                "not ask it; name it in the settings' `engine`, or give them a recipe that does"
            )
        for name, task in self.tasks.items():
            for model in task.models.keys() - known:
                raise ConfigError(
                    f"recipe {self.name!r}: tasks.{name} needs the model {model!r}, and the settings have only "
                    f"{', '.join(map(repr, known))}; add models.{model} to them"
                )

    @cached_property
    def hash(self) -> str:
        """Changes with whatever can change an answer; not with the name, comments or layout."""
        definition = self.model_dump(mode="json", exclude=_unused_additions(self) | {"name": True}, exclude_none=True)
        texts = [task.text for task in self.tasks.values()]
        for verify in (task.verify for task in self.tasks.values() if task.verify):
            texts += [verify.model_dump_json(exclude_none=True), QUESTION, SPLIT_PROMPT, REWRITE_PROMPT]
        return hashlib.sha256(json.dumps([definition, texts]).encode()).hexdigest()[:16]

    @property
    def warnings(self) -> list[str]:
        """What is valid, and probably not what the author meant."""
        return [
            f"tasks.{name}.prompt holds {found[0]}, which the model will read as it stands: prompts have no "
            + (
                f"placeholders. To show it that answer, give the task `reads: [{found[1]}]`"
                if found[1] in self.tasks and found[1] != name
                else f"placeholders. To show it that key of the job's metadata, give the recipe `context: [{found[1]}]`"
            )
            for name, task in self.tasks.items()
            if (found := _PLACEHOLDER.search(task.prompt or ""))
        ]

    def tasks_of(self, job: Job) -> dict[str, Task]:
        """The tasks that the job needs. Raises JobError, also if it lacks an answer that none of them gives."""
        had = job.answers or {}
        tasks = self.tasks_for(job.tasks, had)
        for name, task in tasks.items():
            try:
                for wanted in sorted(each for each in task.inputs if each == name or each not in tasks):
                    if wanted not in had:
                        raise ValueError(
                            f"{unknown('answer', wanted, {*had, *tasks} - {name})}. No earlier task gives it, and "
                            "the job's `answers` lack it; correct the recipe, or submit a file of results that has it"
                        )
                    for path in (path for path, _ in task.conditions if path.task == wanted):
                        path.check_answer(had[wanted])
            except ValueError as error:
                message = f"recipe {self.name!r}: tasks.{name}: {error}"
                raise JobError(Code.UNKNOWN_TASK, Stage.PARSE, message, name) from None
        return tasks

    def tasks_for(self, names: Sequence[str] | None, had: Collection[str] = ()) -> dict[str, Task]:
        """The named tasks, and those that give them an input that the job has not `had`; in the recipe's order."""
        if names is None:
            return self.tasks
        for name in names:
            if name not in self.tasks:
                message = f"recipe {self.name!r}: {unknown('task', name, self.tasks)}"
                raise JobError(Code.UNKNOWN_TASK, Stage.PARSE, message)
        needed = set(names)
        for name, task in reversed(self.tasks.items()):
            if name in needed:
                needed.update(each for each in task.inputs if each not in had)
                needed.update(path.task for path, _ in task.conditions if path.task and path.source != "answer")
        return {name: task for name, task in self.tasks.items() if name in needed}


@contextmanager
def _at(key: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


def _unused_additions(value: object) -> dict[Any, Any]:
    """The keys newer than version 1 that stand at their defaults, in the form of pydantic's `exclude`."""
    if isinstance(value, dict):
        return {key: _unused_additions(item) for key, item in value.items() if isinstance(item, Section)}
    if not isinstance(value, Section):
        return {}
    return {
        name: (name not in _V1_KEYS and getattr(value, name) == field.get_default(call_default_factory=True))
        or _unused_additions(getattr(value, name))
        for name, field in type(value).model_fields.items()
    }
