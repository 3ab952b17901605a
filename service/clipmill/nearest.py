"""Name the known word that a misspelt one most resembles."""

import difflib
from collections.abc import Iterable


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """A message for a name that is not among the known ones."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name[:80].lower(), choices, n=1, cutoff=0)
    message = f"unknown {kind} {name[:80]!r}"
    return f"{message}; the nearest known one is {nearest[0]!r}" if nearest else message
