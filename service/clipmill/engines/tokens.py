"""Turn an answer's token ids into text, and into pieces that join up to that text."""

from collections.abc import Mapping, Sequence

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from clipmill.clip import Token
from clipmill.engines.markup import THOUGHT_ENDS


def decode(tokenizer: Tokenizer, ids: Sequence[int], logprobs: Sequence[float] | None) -> tuple[str, tuple[Token, ...]]:
    """A character that spans several tokens belongs to the last of them; the others have no text."""
    # Where the end of the thoughts is a special token, the text would not show where the answer begins.
    ends = [ids.index(token) for token in map(tokenizer.token_to_id, THOUGHT_ENDS) if token in ids]
    if ends and not tokenizer.decode([ids[ends[0]]]):
        start = ends[0] + 1
        ids, logprobs = ids[start:], logprobs and logprobs[start:]
    if not ids or logprobs is None:
        return tokenizer.decode(list(ids), skip_special_tokens=True), ()
    stream = DecodeStream(skip_special_tokens=True)
    pieces = [stream.step(tokenizer, token) or "" for token in ids]
    # The stream holds back a last character that is incomplete.
    pieces[-1] += tokenizer.decode(list(ids), skip_special_tokens=True)[len("".join(pieces)) :]
    return "".join(pieces), tuple(map(Token, pieces, logprobs))


def alternatives(tokenizer: Tokenizer, logprobs: Mapping[int, float]) -> tuple[Token, ...]:
    """The tokens that might stand at one place, from their log-probabilities by id."""
    return tuple(Token(tokenizer.decode([token]), logprob) for token, logprob in logprobs.items())


def aligned(tokens: Sequence[Token], text: str) -> tuple[Token, ...]:
    """A server's tokens, with no text for those that its answer leaves out, such as the end; or none if they differ."""
    kept, at = [], 0
    for token in tokens:
        kept.append(token if text.startswith(token.text, at) else Token("", token.logprob))
        at += len(kept[-1].text)
    return tuple(kept) if at == len(text) else ()
