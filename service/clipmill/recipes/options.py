"""A task's `generation` and `checks` sections."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from clipmill.recipes.taxonomy import Text
from clipmill.settings.section import Section

_REFUSALS = (
    "I'm sorry", "I am sorry", "Sorry,", "I apologize", "I cannot", "I can't", "I can not", "I'm unable",
    "I am unable", "I'm not able", "I am not able", "I won't", "Unfortunately, I", "As an AI", "As a language model",
    "抱歉", "很抱歉", "非常抱歉", "对不起", "我无法", "我不能", "作为一个AI", "作为AI", "作为一个人工智能",
)  # fmt: skip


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
