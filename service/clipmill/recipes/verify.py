"""A task's `verify` section, and what the model is asked in order to check an answer."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from clipmill.recipes.context import quote_answer
from clipmill.recipes.kinds.kind import Kind
from clipmill.settings.engine import ModelKey
from clipmill.settings.section import Section

QUESTION = "Is this true of the video? {claim} Answer yes or no."
SPLIT_PROMPT = (
    "Split the sentence below into the single facts that it states. Write each fact as a short, whole sentence in "
    "the same language, and add nothing. Reply with a JSON list of strings.\n\n"
    'Sentence: "A tall man in a green coat opens a door."\n'
    'Facts: ["A man opens a door.", "The man is tall.", "The man wears a green coat."]\n\n'
    "Sentence: {sentence}\nFacts:"
)
REWRITE_PROMPT = (
    "The video does not show the unsupported claims. Write the draft again, in its language, without them. "
    "Keep all else that it says, and reply with the new text alone."
)


class Verify(Section):
    threshold: float = Field(default=0.3, ge=0, le=1)
    """A claim with less support than this is unsupported. With `model`, the default is 0.5."""
    unsupported: Literal["flag", "drop", "rewrite"] = "flag"
    """What happens to a sentence or an event with an unsupported claim."""
    claims: Literal["sentences", "facts"] = "sentences"
    """Check each sentence, or have the model split each into single facts first."""
    model: ModelKey | None = None
    """The model that checks the claims. If unset, the task's own model does."""
    question: Annotated[str, Field(pattern=r"\{claim\}")] | None = None
    """What it is asked, with `{claim}` in the claim's place. The answer must be yes or no."""

    @model_validator(mode="before")
    @classmethod
    def _threshold_of_a_judge(cls, keys: Any) -> Any:
        """It is measured on other models' text. The lower default is part of existing recipes' hashes."""
        return {"threshold": 0.5} | keys if isinstance(keys, dict) and keys.get("model") else keys

    def question_for(self, claim: str) -> str:
        return (self.question or QUESTION).replace("{claim}", json.dumps(claim, ensure_ascii=False))


def rewriting_text(kind: Kind, draft: str, unsupported: list[str]) -> str:
    request = [f"The draft answers this request:\n{kind.text}"] if kind.text and not kind.reads else []
    quoted = [quote_answer("Draft", draft), quote_answer("Unsupported claims", unsupported)]
    return "\n\n".join([*request, *quoted, REWRITE_PROMPT])


def split_text(sentence: str) -> str:
    return SPLIT_PROMPT.format(sentence=json.dumps(sentence, ensure_ascii=False))
