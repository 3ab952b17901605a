"""Follow paths such as `data.video` into a row's nested values. A list on the way gives one row for each item."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from clipmill.manifests.cells import structured
from clipmill.manifests.row import invalid_row

_DEEPEST = 3


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """`Start Frame`, `start-frame` and `startFrame` are one name."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).lower())


def key_of(cells: Mapping[str, Any], name: str) -> str | None:
    return name if name in cells else next((key for key in cells if plain(key) == plain(name)), None)


def _step(value: Any, path: str) -> tuple[Any, str] | None:
    """The key or index that the path starts with, and the rest. A column's own name may hold dots."""
    first, _, rest = path.partition(".")
    if isinstance(value, list):
        return (int(first), rest) if first.isdecimal() and int(first) < len(value) else None
    if not isinstance(value, dict):
        return None
    if (key := key_of(value, path)) is not None:
        return key, ""
    return None if (key := key_of(value, first)) is None else (key, rest)


def _crosses(value: Any, path: str) -> bool:
    return isinstance(value, list) and not path.partition(".")[0].isdecimal()


def values_at(value: Any, path: str) -> list[Any]:
    """All that the path leads to: nothing, one value, or one for each item of a list on the way."""
    if not path:
        return [value]
    if _crosses(value := structured(value), path):
        return [found for item in value for found in values_at(item, path)]
    return values_at(value[step[0]], step[1]) if (step := _step(value, path)) else []


def narrowed(cells: dict[str, Any], paths: Sequence[str]) -> list[dict[str, Any]]:
    """Copies of the row in which each list that a path crosses is replaced by one of its items. Raises JobError."""
    rows = [cells]
    for path in paths:
        if not (rows := [copy for row in rows for copy in _narrowed(row, path)]):
            raise invalid_row(f"the list that should hold {path} is empty")
    return rows


def _narrowed(value: Any, path: str) -> Iterator[Any]:
    inner: Any = structured(value) if path else None
    if _crosses(inner, path):
        for item in inner:
            yield from _narrowed(item, path)
    elif step := _step(inner, path):
        for item in _narrowed(inner[step[0]], step[1]):
            copy = inner.copy()
            copy[step[0]] = item
            yield copy
    else:
        yield value


def paths_in(cells: Mapping[str, Any], depth: int = 1) -> Iterator[str]:
    """The paths of a row's innermost values, going by the first item of each list of objects."""
    for name, cell in cells.items():
        value = structured(cell)
        inner = value[0] if isinstance(value, list) and value else value
        if isinstance(inner, dict) and depth < _DEEPEST and all(isinstance(key, str) for key in inner):
            yield from (f"{name}.{path}" for path in paths_in(inner, depth + 1))
        else:
            yield name
