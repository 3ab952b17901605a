"""Keep text from being read as a model's control tokens."""

import re

from tokenizers import Tokenizer

# For servers whose tokenizer is not at hand: the control tokens of the model families in common use.
_COMMON = (
    r"<[|｜][^\s<>]{1,40}[|｜]>",
    r"</?(?:s|unk|pad|bos|eos|img|image|video|audio|think|tool_call|tool_response|IMG_CONTEXT)>",
    r"<(?:(?:start|end)_of_\w+|\w+_token(?:_around_image)?|global-img|row_\d+_col_\d+|ov_genai_\w+)>",
    r"\[/?(?:INST|IMG|IMG_BREAK|IMG_END|SYSTEM_PROMPT)\]",
)


class PlainText:
    """Breaks each control token with a space after its first character, and leaves all else as it is.

    Unlike a tokenizer's `split_special_tokens`, this also holds on a remote server, in a processor that looks for
    its placeholders in the string, and for added tokens that are not marked as special, such as Qwen's `<think>`.
    """

    def __init__(self, tokenizer: Tokenizer | None) -> None:
        added = tokenizer.get_added_tokens_decoder().values() if tokenizer else ()
        own = [re.escape(token.content) for token in added if token.special or token.content.startswith(("<", "["))]
        self._starts = re.compile(f"(?={'|'.join([*own, *_COMMON])})(.)")

    def __call__(self, text: str) -> str:
        # A lone surrogate is valid in JSON, and no tokenizer takes one.
        return self._starts.sub(r"\1 ", text.encode(errors="replace").decode())
