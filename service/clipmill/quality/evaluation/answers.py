"""Read an answer of any recipe: its category, its words, and whether it mentions a fact."""

import json
import re
import unicodedata
from typing import Any

from clipmill.schema.timed import is_timed

# Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese use no spaces, and Korean joins particles to its words.
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7ff\uf900-\ufaff\U00020000-\U0003ffff"
# `\w` leaves out the vowel signs of Indic scripts.
_WORD = re.compile(rf"(?:(?![{UNSPACED}])[\w\u0900-\u0963\u0966-\u0dff])+|\S")
_LIKE_A_SPACE = re.compile(r"[-‐–_'‘’\"“”「」《》]")


def category_of(answer: Any) -> str | None:
    category = answer.get("primary_category") if isinstance(answer, dict) else None
    return category if isinstance(category, str) else None


def label_of(answer: Any) -> str:
    """What a reviewer marks right or wrong: the category, the text, or else the JSON."""
    return answer if isinstance(answer, str) else category_of(answer) or json.dumps(answer, ensure_ascii=False)


def text_of(answer: Any) -> str:
    """Of JSON, the values without the keys. Of timed texts, the texts."""
    if is_timed(answer):
        return "; ".join(each["text"] for each in answer)
    if isinstance(answer, dict):
        return text_of(list(answer.values()))
    if isinstance(answer, list):
        return "; ".join(map(text_of, answer))
    return "" if answer is None else str(answer)


def words_of(text: str) -> list[str]:
    """Case and width are levelled. A punctuation mark, or a character of a script without spaces, is a word."""
    return _WORD.findall(_LIKE_A_SPACE.sub(" ", unicodedata.normalize("NFKC", text).casefold()))


def levelled(text: str) -> str:
    return " ".join(words_of(text))


def wordings(fact: str) -> list[str]:
    """A fact's alternatives, spaced so that each is found only as whole words. A final `*` leaves the end open."""
    spaced = map(levelled, re.split("[|｜]", fact))
    return [f" {words[:-2]}" if words.endswith(" *") else f" {words} " for words in spaced if words.strip("* ")]


def mentions(text: str, fact: str) -> bool:
    spaced = f" {levelled(text)} "
    return any(wording in spaced for wording in wordings(fact))
