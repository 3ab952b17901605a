"""Find the sentences of a text, and the checked claims that came from each."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clipmill.recipes.claims import sentences
from clipmill.schema.result import CheckedClaim


class Passage(NamedTuple):
    text: str
    claims: Sequence[CheckedClaim] = ()
    """Several, for a sentence that was split into facts."""
    is_sentence: bool = True
    """False for the text between sentences."""

    @property
    def support(self) -> float:
        return min(claim.support for claim in self.claims)


def passages(text: str, claims: Sequence[CheckedClaim], window: int | None) -> tuple[list[Passage], list[Passage]]:
    """The answer of the clip or of one window, in pieces; and its checked sentences that do not stand in it."""
    pieces, absent, start = [], [], 0
    own = (claim for claim in claims if window in (None, claim.window))
    for (_, origin), group in itertools.groupby(own, lambda claim: (claim.sentence or id(claim), claim.window)):
        facts = list(group)
        sentence = Passage(facts[0].sentence or facts[0].text, facts)
        if origin == window and (found := text.find(sentence.text, start)) >= 0:
            pieces += [*_unchecked(text[start:found]), sentence]
            start = found + len(sentence.text)
        else:
            absent.append(sentence)
    return [*pieces, *_unchecked(text[start:])], absent


def _unchecked(text: str) -> Iterator[Passage]:
    for sentence in sentences(text):
        before, _, text = text.partition(sentence)
        yield from (Passage(before, is_sentence=False), Passage(sentence))
    yield Passage(text, is_sentence=False)
