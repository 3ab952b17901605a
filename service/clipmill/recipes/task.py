"""One task of a recipe. Its prompt, its decoding constraint and its schema all come from this definition."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Self

from jsonschema import Draft202012Validator
from jsonschema.protocols import Validator
from pydantic import AfterValidator, Field, JsonValue, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from referencing import Registry

from clipmill.clip import Generation
from clipmill.recipes.constraint import check_schema, decoding_constraint
from clipmill.recipes.taxonomy import Category, Text, describe_taxonomy, taxonomy_schema
from clipmill.recipes.verify import REWRITE_PROMPT, Verify
from clipmill.settings.section import Section

_REFUSALS = (
    "I'm sorry", "I am sorry", "Sorry,", "I apologize", "I cannot", "I can't", "I can not", "I'm unable",
    "I am unable", "I'm not able", "I am not able", "I won't", "Unfortunately, I", "As an AI", "As a language model",
    "抱歉", "很抱歉", "非常抱歉", "对不起", "我无法", "我不能", "作为一个AI", "作为AI", "作为一个人工智能",
)  # fmt: skip
_SUMMARY_PROMPT = (
    "A long video was watched in consecutive parts, and the request below was answered for each part. "
    "Merge those answers into one answer to the same request for the whole video. "
    "Keep events in time order, say what stays the same only once, add nothing that the parts do not say, "
    "and do not mention that there were parts."
)


class GenerationOptions(Section):
    max_tokens: PositiveInt = 1024
    """The longest answer. One that reaches it is cut off, and rejected."""
    min_tokens: NonNegativeInt = 0
    """The model may not stop before this many tokens."""
    temperature: float = Field(default=0, ge=0, le=2)
    """0 is greedy."""
    top_p: float = Field(default=1, gt=0, le=1)
    """Sample from the likeliest tokens that add up to this probability."""
    top_k: NonNegativeInt = 0
    """Sample from this many tokens; 0 keeps all."""
    presence_penalty: float = Field(default=0, ge=-2, le=2)
    """Subtracted from the logit of each token that the answer already holds."""
    repetition_penalty: PositiveFloat = 1
    """Divides the logit of each token that the prompt or the answer already holds."""
    seed: NonNegativeInt | None = None
    """Makes answers repeatable at a temperature above 0."""
    logit_bias: dict[NonNegativeInt, Annotated[float, Field(ge=-100, le=100)]] = Field(default_factory=dict)
    """Added to the logits of these token ids."""

    @model_validator(mode="after")
    def _room_to_answer(self) -> Self:
        if self.min_tokens > self.max_tokens:
            raise ValueError(f"min_tokens {self.min_tokens} is above max_tokens {self.max_tokens}")
        return self


class Checks(Section):
    attempts: PositiveInt = 3
    """Tries before a rejected answer becomes `answer_invalid`."""
    short_bytes: NonNegativeInt = 60
    """Free text under this many UTF-8 bytes is flagged. 60 is about 11 English words or 20 Chinese characters."""
    refusals: tuple[Text, ...] = _REFUSALS
    """Free text that starts with one of these is a refusal. An empty list switches off every check for refusals."""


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
        if self.categories is not None and self.json_schema is not None:
            raise ValueError("give `categories` or `schema`, not both")
        if self.prompt is None and self.given is None:
            raise ValueError("give a `prompt`, or in `given` the key of the job's metadata that holds the text")
        if (self.verify or self.given) and (self.categories is not None or self.json_schema is not None):
            raise ValueError("`verify` and `given` are for free text, not for a task with `categories` or `schema`")
        if self.given and (self.reads or self.video is not None):
            raise ValueError("the model does not answer a task with `given`, so it takes no `reads` or `video`")
        return self

    @property
    def sees_video(self) -> bool:
        """Whether the model writes the answer with the video before it."""
        return not (self.given or self.reads) if self.video is None else self.video

    @property
    def needs_frames(self) -> bool:
        return self.sees_video or self.verify is not None

    @cached_property
    def answer_schema(self) -> dict[str, Any] | None:
        """None for free text."""
        return taxonomy_schema(self.categories) if self.categories else self.json_schema

    @cached_property
    def constraint(self) -> dict[str, Any] | None:
        return None if self.answer_schema is None else decoding_constraint(self.answer_schema)

    @cached_property
    def validator(self) -> Validator:
        # With an empty registry no $ref is ever fetched.
        return Draft202012Validator(self.answer_schema or {}, registry=Registry())

    @cached_property
    def text(self) -> str:
        """All that the model is told."""
        parts = [self.prompt.strip()] if self.prompt else []
        if self.categories:
            parts.append(describe_taxonomy(self.categories))
        elif self.json_schema is not None:
            schema = json.dumps(self.json_schema, ensure_ascii=False)
            parts.append(f"Reply with JSON and nothing else. It must be valid under this JSON Schema:\n{schema}")
        if self.language and self.answer_schema is None:
            parts.append(f"Write your answer in {self.language}.")
        elif self.language:
            parts.append(f"Write free text in {self.language}. Keep keys and listed values exactly as they are given.")
        return "\n\n".join(parts)

    def reading_text(self, answers: Mapping[str, Any]) -> str:
        """The request, after the earlier answers that it reads."""
        return "\n\n".join([*(quote_answer(name, answers[name]) for name in self.reads), self.text])

    def summary_text(self, quoted_parts: list[str]) -> str:
        """The request that merges the answers for consecutive parts of a clip."""
        return "\n\n".join([*quoted_parts, self.summary_prompt.strip(), f"The request:\n{self.text}"])

    def rewriting_text(self, draft: str, unsupported: list[str]) -> str:
        request = [f"The draft answers this request:\n{self.text}"] if self.text and not self.reads else []
        quoted = [quote_answer("Draft", draft), quote_answer("Unsupported claims", unsupported)]
        return "\n\n".join([*request, *quoted, REWRITE_PROMPT])

    def generation_for(self, attempt: int) -> Generation:
        """Attempt 0 is as the recipe says. Later ones sample, or a greedy failure would only repeat."""
        first = Generation(**dict(self.generation))
        if attempt == 0:
            return first
        # These are the values that Qwen evaluates with. In JSON a presence penalty would punish closing quotes.
        penalty = max(first.presence_penalty, 1.5) if self.answer_schema is None else first.presence_penalty
        return replace(
            first,
            temperature=max(first.temperature, 0.7),
            top_p=0.8,
            top_k=20,
            presence_penalty=penalty,
            seed=None if first.seed is None else first.seed + attempt,
        )


def quote_answer(label: str, answer: Any) -> str:
    """An earlier answer as one line of JSON, so that it cannot pass for the instructions around it."""
    return f"{label}: {json.dumps(answer, ensure_ascii=False)}"
