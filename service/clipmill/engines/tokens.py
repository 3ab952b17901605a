"""Turn an answer's token ids into text, and into pieces that join up to that text."""

from collections.abc import Sequence

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from clipmill.clip import Token


def decode(tokenizer: Tokenizer, ids: Sequence[int], logprobs: Sequence[float] | None) -> tuple[str, tuple[Token, ...]]:
    """A character that spans several tokens belongs to the last of them; the others have no text."""
    if not ids or logprobs is None:
        return tokenizer.decode(list(ids), skip_special_tokens=True), ()
    stream = DecodeStream(skip_special_tokens=True)
    pieces = [stream.step(tokenizer, token) or "" for token in ids]
    # The stream holds back a last character that is incomplete.
    pieces[-1] += tokenizer.decode(list(ids), skip_special_tokens=True)[len("".join(pieces)) :]
    return "".join(pieces), tuple(map(Token, pieces, logprobs))
