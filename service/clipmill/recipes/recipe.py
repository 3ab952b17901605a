"""The recipe: sampling and tasks."""

import hashlib
import json
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from clipmill.errors import Code, JobError, Stage
from clipmill.nearest import unknown
from clipmill.recipes.skip import SkipRules
from clipmill.recipes.task import Task
from clipmill.recipes.taxonomy import Text
from clipmill.recipes.verify import QUESTION, REWRITE_PROMPT, SPLIT_PROMPT
from clipmill.schema.job import RESERVED_NAMES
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
        earlier: list[str] = []
        for name, task in self.tasks.items():
            if name in RESERVED_NAMES:
                raise ValueError(f"tasks.{name}: a job or a result has a field of this name; choose another")
            if not re.fullmatch(r"[\w-]{1,64}", name):
                raise ValueError(f"tasks.{name}: a task's name is up to 64 letters, digits, `_` and `-`")
            for read in task.reads:
                if read not in self.tasks:
                    raise ValueError(f"tasks.{name}.reads: {unknown('task', read, self.tasks)}")
                if read not in earlier:
                    raise ValueError(f"tasks.{name}.reads: {read!r} must stand before the task that reads it")
            earlier.append(name)
        return self

    @cached_property
    def hash(self) -> str:
        """Changes with whatever can change an answer; not with the name, comments or layout."""
        definition = self.model_dump(mode="json", exclude=_unused_additions(self) | {"name": True}, exclude_none=True)
        texts = [task.text for task in self.tasks.values()]
        for verify in (task.verify for task in self.tasks.values() if task.verify):
            texts += [verify.model_dump_json(), QUESTION, SPLIT_PROMPT, REWRITE_PROMPT]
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

    def tasks_for(self, names: Sequence[str] | None) -> dict[str, Task]:
        """The named tasks and those that they read, in the recipe's order."""
        if names is None:
            return self.tasks
        for name in names:
            if name not in self.tasks:
                message = f"recipe {self.name!r}: {unknown('task', name, self.tasks)}"
                raise JobError(Code.UNKNOWN_TASK, Stage.PARSE, message)
        needed = set(names)
        for name, task in reversed(self.tasks.items()):
            if name in needed:
                needed.update(task.reads)
        return {name: task for name, task in self.tasks.items() if name in needed}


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
