"""Find the sentences of a text or the events of a list, and the checked claims that came from each."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clipmill.recipes.claims import sentences
from clipmill.recipes.kinds.events import wording
from clipmill.schema.result import CheckedClaim
from clipmill.schema.timed import TimedText

_ROUNDED_SECONDS = 0.002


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


class TimedPassage(NamedTuple):
    start: float
    end: float
    passage: Passage
    dropped: bool = False


def timed_passages(
    answer: Sequence[TimedText], claims: Sequence[CheckedClaim], window: int | None = None, shift: float = 0
) -> list[TimedPassage]:
    """The timed texts of the clip, or of the window that starts at `shift`; and the checked ones that were dropped."""
    found: list[list[CheckedClaim]] = [[] for _ in answer]
    spans = [(shift + each["start_seconds"], shift + each["end_seconds"]) for each in answer]
    texts, dropped = [wording(each["text"]) for each in answer], []
    for claim in claims:
        if window not in (None, claim.window) or claim.start_seconds is None or claim.end_seconds is None:
            continue
        # A claim has the seconds of its event or, where a window cut that, of one part.
        said, most = wording(claim.sentence or claim.text), _ROUNDED_SECONDS if claim.window == window else math.inf
        margins = ((claim.start_seconds - start, end - claim.end_seconds) for start, end in spans)
        around = [
            (sum(both), place)
            for place, both in enumerate(margins)
            if min(both) >= -_ROUNDED_SECONDS and max(both) <= most and said in texts[place]
        ]
        if around:
            found[min(around)[1]].append(claim)
        else:
            dropped.append(TimedPassage(claim.start_seconds, claim.end_seconds, Passage(claim.text, [claim]), True))
    kept = (
        TimedPassage(*span, Passage(each["text"], own)) for span, each, own in zip(spans, answer, found, strict=True)
    )
    return sorted([*kept, *dropped], key=lambda one: one.start)


def _unchecked(text: str) -> Iterator[Passage]:
    for sentence in sentences(text):
        before, _, text = text.partition(sentence)
        yield from (Passage(before, is_sentence=False), Passage(sentence))
    yield Passage(text, is_sentence=False)
