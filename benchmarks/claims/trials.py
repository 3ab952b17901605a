"""True and false sentences about each clip, made from people's captions in English."""

import random
import re
from collections.abc import Iterator
from typing import NamedTuple

_CAPTIONS_A_CLIP = 4
_SWAPS_A_CLIP = 2
# Each changes one person, colour, number or animal into another. People disagree on ages, so none changes an age.
_SWAPS = {
    "man": "woman", "woman": "man", "men": "women", "women": "men", "guy": "woman", "lady": "man",
    "red": "blue", "blue": "red", "green": "purple", "yellow": "blue", "black": "white", "white": "black",
    "two": "five", "three": "seven", "four": "nine",
    "dog": "cat", "cat": "dog", "panda": "monkey", "pandas": "monkeys", "horse": "cow",
}  # fmt: skip
_SWAPPABLE = re.compile(rf"\b(?:{'|'.join(_SWAPS)})\b")
# As a clause, and as the fact that a perfect split would make of it.
_INVENTED = (
    ("next to a yellow umbrella", "There is a yellow umbrella."),
    ("while a parrot watches", "A parrot watches."),
    ("beside a Christmas tree", "There is a Christmas tree."),
    ("in front of a fire engine", "There is a fire engine."),
    ("while snow is falling", "Snow is falling."),
    ("under a large wall clock", "There is a large wall clock."),
    ("beside a stack of books", "There is a stack of books."),
    ("while a goat walks past", "A goat walks past."),
)


class Trial(NamedTuple):
    test: str
    true: bool
    text: str


def trials_for(clip: str, captions: dict[str, list[str]]) -> Iterator[Trial]:
    """The same for every model and every run."""
    draw = random.Random(clip)
    own = sorted(set(captions[clip]))
    for text in draw.sample(own, min(len(own), _CAPTIONS_A_CLIP)):
        yield Trial("other clip", True, text)
    others = sorted(captions.keys() - {clip})
    for other in draw.sample(others, min(len(others), _CAPTIONS_A_CLIP)):
        yield Trial("other clip", False, draw.choice(captions[other]))

    own.sort(key=len, reverse=True)
    for text in [text for text in own if _SWAPPABLE.search(text)][:_SWAPS_A_CLIP]:
        word = draw.choice([*_SWAPPABLE.finditer(text)])
        yield Trial("one word", True, text)
        yield Trial("one word", False, text[: word.start()] + _SWAPS[word[0]] + text[word.end() :])
    (clause, fact), longest = draw.choice(_INVENTED), own[0].rstrip(".! ")
    for test, false in (("added detail", f"{longest}, {clause}."), ("added sentence", f"{longest}. {fact}")):
        yield Trial(test, True, f"{longest}.")
        yield Trial(test, False, false)
