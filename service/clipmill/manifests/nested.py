"""Follow paths such as `data.video` into a row's nested values. A list on the way gives one row for each item."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from clipmill.manifests.cells import structured

_DEEPEST = 3


@lru_cache(maxsize=8192)
def plain(name: str) -> str:
    """`Start Frame`, `start-frame` and `startFrame` are one name."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).lower())


def follow(value: Any, path: str) -> Iterator[tuple[Any, list[Any]]]:
    """Copies of `value` in which each list on the way is one of its items, each with its value at the path, if any."""
    inner: Any = structured(value) if path else None
    first, _, rest = path.partition(".")
    steps: list[tuple[Any, str]] = []
    if isinstance(inner, list) and not first.isdecimal():
        yield from (each for item in inner for each in follow(item, path))
        return
    if isinstance(inner, list) and int(first) < len(inner):
        steps = [(int(first), rest)]
    elif isinstance(inner, dict):  # A column's own name may hold dots.
        steps = [(path, "")] if path in inner else [(key, "") for key in inner if plain(key) == plain(path)]
        steps = steps or [(key, rest) for key in inner if plain(key) == plain(first)]
    if not steps:
        yield value, [] if path else [value]
    for key, rest in steps[:1]:
        for item, found in follow(inner[key], rest):
            (copy := inner.copy())[key] = item
            yield copy, found


def values_at(value: Any, path: str) -> list[Any]:
    return [each for _, found in follow(value, path) for each in found]


def leaves(cells: Mapping[str, Any], depth: int = 1) -> Iterator[tuple[str, Any]]:
    """A row's innermost values with their paths, going by the first item of each list of objects."""
    for name, cell in cells.items():
        value = structured(cell)
        inner = value[0] if isinstance(value, list) and value else value
        if isinstance(inner, dict) and depth < _DEEPEST:
            yield from ((f"{name}.{path}", leaf) for path, leaf in leaves(inner, depth + 1))
        else:
            yield name, value
