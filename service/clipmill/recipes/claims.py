"""Split a text into claims, read a claim's support from the model's first token, and drop what lacks it."""

import math
import re
from collections.abc import Collection, Iterator, Sequence

import sentencex  # type: ignore[import-untyped]

from clipmill.clip import Token
from clipmill.recipes.refusals import QUOTED

LONGEST_CLAIM_BYTES = 600
_BREAKS = (re.compile(r"[;；\n]\s*"), re.compile(r"(?:,\s|[，、])\s*"), re.compile(r"\s+"))
_LIST_MARK = re.compile(r"\A(?:[-*•]|\d+[.)])\s+")
_QUOTES = re.compile(f"{QUOTED.pattern}|['‘’\"]")
# A comma or a particle after a quotation carries its sentence on, whatever the quotation ends with.
_STOP_IN_MID_SENTENCE = re.compile(r"[。！？.!?](?=”[，、的とのがをにはも])")
# A tokenizer without these words begins them with one letter.
_YES = frozenset({"yes", "y", "是", "是的", "对"})
_NO = frozenset({"no", "n", "否", "不", "不是"})
_AROUND_A_WORD = " \n\t▁Ġ*\"'.,"


def sentences(text: str) -> list[str]:
    """Each is a verbatim part of the text, with a letter or digit in it."""
    return [claim for piece in _pieces(text) if (claim := _claim_in(piece))]


def without(text: str, unwanted: Collection[str]) -> str:
    """The text less these sentences; empty if no other is left."""
    kept = ""
    for piece in _pieces(text):
        if _claim_in(piece) not in unwanted:
            kept += piece
        elif piece.rstrip(" ").endswith("\n") and not kept.endswith("\n"):
            kept = kept.rstrip(" ") + "\n"
    return re.sub(r" *\n{3,}| +\n\n", "\n\n", kept).strip() if sentences(kept) else ""


def support(alternatives: Sequence[Token]) -> float | None:
    """P(yes) / (P(yes) + P(no)) of the first token, or None if neither is among its likeliest alternatives."""
    shares = [(token.text.strip(_AROUND_A_WORD).casefold(), math.exp(token.logprob)) for token in alternatives]
    yes, no = (sum(share for word, share in shares if word in words) for words in (_YES, _NO))
    if not yes + no > 0:
        return None
    # A word that is not listed may be almost as likely as the last one that is.
    unlisted = max(0, min(1 - sum(share for _, share in shares), *(share for _, share in shares)))
    yes, no = yes or unlisted, no or unlisted
    return yes / (yes + no)


def _claim_in(piece: str) -> str | None:
    claim = _LIST_MARK.sub("", piece.strip())
    return claim if any(character.isalnum() for character in claim) else None


def _pieces(text: str) -> Iterator[str]:
    """They join up to the text. A sentence that is too long for one claim is cut, between clauses if it has any."""
    # sentencex knows only some quotation marks, and takes an apostrophe or a mark for inches for one.
    masked, start = _QUOTES.sub(lambda found: f"“{found[0][1:-1]}”" if found[0][1:] else "_", text), 0
    masked = _STOP_IN_MID_SENTENCE.sub("_", masked)
    for part in sentencex.segment("en", masked):  # its rules for English know every script's full stops
        sentence = text[start : (start := start + len(part))]
        while len(sentence.encode()) > LONGEST_CLAIM_BYTES:
            head = sentence.encode()[:LONGEST_CLAIM_BYTES].decode(errors="ignore")
            ends = (max((found.end() for found in each.finditer(head)), default=0) for each in _BREAKS)
            end = next((end for end in ends if end > len(head) // 3), len(head))
            yield sentence[:end]
            sentence = sentence[end:]
        yield sentence
