"""One task of a recipe: its keys, and the kind of task that they make it."""

from dataclasses import fields
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from clipmill.clip import Role
from clipmill.recipes.constraint import check_schema
from clipmill.recipes.kinds.categories import Categories
from clipmill.recipes.kinds.embed import Embed, EmbedOptions
from clipmill.recipes.kinds.events import EventOptions, Events, GivenEvents
from clipmill.recipes.kinds.free_text import FreeText
from clipmill.recipes.kinds.given import GivenText
from clipmill.recipes.kinds.kind import Kind
from clipmill.recipes.kinds.structured import Structured
from clipmill.recipes.kinds.transcribe import Transcribe, TranscribeOptions
from clipmill.recipes.options import Checks, GenerationOptions
from clipmill.recipes.taxonomy import Category, Text
from clipmill.recipes.verify import Verify
from clipmill.recipes.when import Condition, ValuePath
from clipmill.settings.engine import MAIN, ModelKey
from clipmill.settings.section import Section

# By the key that chooses each. A task with none of them is free text.
_KINDS: dict[str, type[Kind]] = {
    "categories": Categories,
    "json_schema": Structured,
    "given": GivenText,
    "events": Events,
    "transcribe": Transcribe,
    "embed": Embed,
}
_SUMMARY_PROMPT = (
    "A long video was watched in consecutive parts, and the request below was answered for each part. "
    "Merge those answers into one answer to the same request for the whole video. "
    "Keep events in time order, say what stays the same only once, add nothing that the parts do not say, "
    "and do not mention that there were parts."
)


class Task(Section):
    prompt: Text | None = None
    """What to ask, unless it has `given`, `transcribe` or `embed`. It is plain text, with no placeholders."""
    language: Text | None = None
    """The language to answer in, such as `Chinese`."""
    categories: Annotated[dict[Text, Category], Field(min_length=1)] | None = None
    """Makes the answer one `primary_category` with its `sub_tags`."""
    json_schema: Annotated[dict[str, JsonValue], AfterValidator(check_schema)] | None = Field(None, alias="schema")
    """Makes the answer JSON that is valid under this JSON Schema (draft 2020-12)."""
    events: EventOptions | None = None
    """Makes the answer a list of texts, each with its `start_seconds` and `end_seconds`."""
    reads: tuple[Text, ...] = ()
    """The answers that it reads: of earlier tasks, or else of the job's `answers`."""
    video: bool | None = None
    """Whether the model sees the video. If unset, only a task without `reads`, or with `events`, sees it."""
    given: Text | None = None
    """A key of the job's `answers`, or else of its metadata. Its text is the answer, and the model writes none."""
    transcribe: TranscribeOptions | None = None
    """Makes the answer the clip's speech, as timed sentences."""
    embed: EmbedOptions | None = None
    """Makes the answer a unit vector of the clip's frames."""
    summary_prompt: Text = _SUMMARY_PROMPT
    """How to merge the answers for a long clip's windows. Not used with `categories` or `events`."""
    generation: GenerationOptions = GenerationOptions()
    checks: Checks = Checks()
    verify: Verify | None = None
    model: ModelKey | None = None
    """The model that answers, by its name in the settings' `models`. If unset, or `engine`, the main one does."""
    when: Annotated[dict[Text, Condition], Field(min_length=1)] | None = None
    """Conditions, by path. Unless all hold, the task costs nothing and answers null."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        keys = [f"`{Task.model_fields[key].alias or key}`" for key in _KINDS if getattr(self, key) is not None]
        if len(keys) > 1 and keys != ["`given`", "`events`"]:
            raise ValueError(f"give {keys[0]} or {keys[1]}, not both")
        if self.kind.asks and self.prompt is None:
            raise ValueError(
                "give a `prompt`; or `transcribe: {}` or `embed: {}`; or in `given` the key of the job's answers or "
                "metadata that holds the text"
            )
        if self.verify and not self.kind.verifiable:
            raise ValueError(f"`verify` is for free text and `events`, not for a task with {keys[0]}")
        if self.verify and self.events and (self.rewrites or (self.events.cover and self.verify.unsupported == "drop")):
            reason = "events are not rewritten" if self.rewrites else "to drop an event would leave a gap in `cover`"
            raise ValueError(f"verify.unsupported is {self.verify.unsupported!r}, but {reason}; give `flag`")
        if self.kind.role is not Role.GENERATE and (self.prompt or self.reads or self.video is not None):
            raise ValueError(f"a task with {keys[0]} asks no question, so it takes no `prompt`, `reads` or `video`")
        if self.model and self.model not in self.models and not self.kind.asks:
            raise ValueError(
                f"no model answers a task with {keys[0]}; to have {self.model!r} check it, give verify.model"
            )
        return self

    @cached_property
    def kind(self) -> Kind:
        kind = next((kind for key, kind in _KINDS.items() if getattr(self, key) is not None), FreeText)
        kind = GivenEvents if self.given and self.events else kind
        return kind(**{field.name: getattr(self, field.name) for field in fields(kind)})

    @property
    def text(self) -> str:
        """All that the model is told."""
        return self.kind.text

    @property
    def answer_schema(self) -> dict[str, Any] | None:
        return self.kind.answer_schema

    @property
    def needs_frames(self) -> bool:
        return self.kind.sees_video or self.verify is not None

    @property
    def hears(self) -> bool:
        return self.kind.role is Role.TRANSCRIBE

    @cached_property
    def conditions(self) -> list[tuple[ValuePath, Condition]]:
        return [(ValuePath.parse(path), condition) for path, condition in (self.when or {}).items()]

    @cached_property
    def inputs(self) -> set[str]:
        """The answers that it reads or depends on."""
        return {*self.reads, *(path.task for path, _ in self.conditions if path.task)}

    @property
    def writer(self) -> str:
        return self.model or MAIN

    @property
    def checker(self) -> str | None:
        return (self.verify.model or self.writer) if self.verify else None

    @property
    def rewrites(self) -> bool:
        return self.verify is not None and self.verify.unsupported == "rewrite"

    @property
    def verifies_events(self) -> bool:
        """Then its checker is shown each event's own frames, and never the whole clip."""
        return self.verify is not None and self.kind.timed

    @cached_property
    def models(self) -> dict[str, bool]:
        """The models that it asks, each with whether it is shown the frames."""
        answers = self.kind.asks or self.kind.role is not Role.GENERATE
        writes = answers or self.rewrites or (self.verify is not None and self.verify.claims == "facts")
        writer = {self.writer: self.kind.sees_video or self.rewrites} if writes else {}
        return writer | ({self.checker: True} if self.checker else {})

    def revisits_frames(self, model: str) -> bool:
        """Whether it sends the model the frames after some other request has been answered."""
        if self.verify and model == self.checker and not self.verifies_events:
            return self.kind.asks or self.rewrites or self.verify.claims == "facts"
        return model == self.writer and (self.rewrites or (bool(self.reads) and self.kind.sees_video))
