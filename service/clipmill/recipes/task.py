"""One task of a recipe: its keys, and the kind of task that they make it."""

from dataclasses import fields
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from clipmill.recipes.constraint import check_schema
from clipmill.recipes.kinds.categories import Categories
from clipmill.recipes.kinds.free_text import FreeText
from clipmill.recipes.kinds.given import GivenText
from clipmill.recipes.kinds.kind import Kind
from clipmill.recipes.kinds.structured import Structured
from clipmill.recipes.options import Checks, GenerationOptions
from clipmill.recipes.taxonomy import Category, Text
from clipmill.recipes.verify import Verify
from clipmill.settings.section import Section

# By the key that chooses each. A task with none of them is free text.
_KINDS: dict[str, type[Kind]] = {"categories": Categories, "json_schema": Structured, "given": GivenText}
_SUMMARY_PROMPT = (
    "A long video was watched in consecutive parts, and the request below was answered for each part. "
    "Merge those answers into one answer to the same request for the whole video. "
    "Keep events in time order, say what stays the same only once, add nothing that the parts do not say, "
    "and do not mention that there were parts."
)


class Task(Section):
    prompt: Text | None = None
    """What to ask; required without `given`. It is plain text: nothing in it is a placeholder."""
    language: Text | None = None
    """The language to answer in, such as `Chinese`."""
    categories: Annotated[dict[Text, Category], Field(min_length=1)] | None = None
    """Makes the answer one `primary_category` with its `sub_tags`."""
    json_schema: Annotated[dict[str, JsonValue], AfterValidator(check_schema)] | None = Field(None, alias="schema")
    """Makes the answer JSON that is valid under this JSON Schema (draft 2020-12)."""
    reads: tuple[Text, ...] = ()
    """Earlier tasks whose answers this one reads."""
    video: bool | None = None
    """Whether the model sees the video. If unset, only a task without `reads` sees it."""
    given: Text | None = None
    """A key of the job's metadata. Its text is the answer, and the model writes none."""
    summary_prompt: Text = _SUMMARY_PROMPT
    """How to merge the answers for a long clip's windows. Not used with `categories`."""
    generation: GenerationOptions = GenerationOptions()
    checks: Checks = Checks()
    verify: Verify | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        keys = [f"`{Task.model_fields[key].alias or key}`" for key in _KINDS if getattr(self, key) is not None]
        if len(keys) > 1:
            raise ValueError(f"give {keys[0]} or {keys[1]}, not both")
        if self.kind.asks and self.prompt is None:
            raise ValueError("give a `prompt`, or in `given` the key of the job's metadata that holds the text")
        if self.verify and not self.kind.verifiable:
            raise ValueError(f"`verify` is for free text, not for a task with {keys[0]}")
        return self

    @cached_property
    def kind(self) -> Kind:
        kind = next((kind for key, kind in _KINDS.items() if getattr(self, key) is not None), FreeText)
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
    def revisits_frames(self) -> bool:
        """Whether it sends a request with the frames after some other request has been answered."""
        if self.verify:
            return self.kind.asks or self.verify.claims == "facts" or self.verify.unsupported == "rewrite"
        return bool(self.reads) and self.kind.sees_video
