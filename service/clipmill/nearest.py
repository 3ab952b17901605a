"""Name the known word that a misspelt one most resembles."""

import difflib
from collections.abc import Collection, Iterable
from string import digits


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """A message for a name that is not among the known ones."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name[:80].lower(), choices, n=1, cutoff=0)
    message = f"unknown {kind} {name[:80]!r}"
    return f"{message}; the nearest known one is {nearest[0]!r}" if nearest else message


def misspelt(name: str, known: Collection[str]) -> bool:
    """Whether a name that may well be unknown is a slip for a known one. `take1` and `take2` are two names."""
    others = {each.lower() for each in known if each.rstrip(digits) != name.rstrip(digits)}
    swapped = any(sorted(each) == sorted(name.lower()) for each in others)
    return name not in known and (swapped or bool(difflib.get_close_matches(name[:80].lower(), others, cutoff=0.85)))
