"""Choose outcomes by recipe, category, flags, confidence and support."""

import difflib
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from clipmill.errors import ConfigError


@dataclass
class Filters:
    """An outcome must pass all of them. An empty one passes everything."""

    categories: Collection[str] = ()
    without_categories: Collection[str] = ()
    flags: Collection[str] = ()
    without_flags: Collection[str] = ()
    min_confidence: float | None = None
    max_confidence: float | None = None
    min_support: float | None = None
    max_support: float | None = None
    recipe: str | None = None
    """A name, a hash or a file. `select` applies this one and the next."""
    skipped: bool = False
    """Whether to keep the results that a recipe's `skip` rule ended."""
    _categories_seen: set[str] = field(default_factory=set)
    _flags_seen: set[str] = field(default_factory=set)
    _unscored: Counter[str] = field(default_factory=Counter)

    def passes(self, row: dict[str, Any], answers: Collection[Any]) -> bool:
        """By the row alone. One without a category passes here, since another row of its clip may have one."""
        details = row.get("details", {})
        flags = set(details.get("flags", ()))
        self._flags_seen |= flags
        supports = (claim["support"] for claims in details.get("claims", {}).values() for claim in claims)
        confidences = details.get("confidence", {}).values()
        return (
            self.category_passes(answers) is not False
            and _chosen(flags, self.flags, self.without_flags)
            and self._within("confidence", confidences, self.min_confidence, self.max_confidence)
            and self._within("support", supports, self.min_support, self.max_support)
        )

    def category_passes(self, answers: Collection[Any]) -> bool | None:
        """None if no answer has a category, or no filter asks for one."""
        if not self.categories and not self.without_categories:
            return None
        categories = {str(a["primary_category"]) for a in answers if isinstance(a, dict) and "primary_category" in a}
        self._categories_seen |= categories
        return _chosen(categories, self.categories, self.without_categories) if categories else None

    def _within(self, kind: str, scores: Iterable[float], least: float | None, most: float | None) -> bool:
        if least is None and most is None:
            return True
        if (lowest := min(scores, default=None)) is None:
            self._unscored[kind] += 1
            return False
        return (least or 0) <= lowest and (most is None or lowest <= most)

    def refuse_near_misses(self, defined: Callable[[], Iterable[str]]) -> None:
        """A misspelt `unsafe` would let through all that it was meant to stop. What a recipe defines is meant."""
        seen = {_folded(name): name for name in self._categories_seen}
        for name in (*self.categories, *self.without_categories):
            nearest = difflib.get_close_matches(_folded(name), seen, n=1)
            if nearest and _folded(name) not in seen and _folded(name) not in map(_folded, defined()):
                raise ConfigError(
                    f"no outcome has the category {name!r}, but some have {seen[nearest[0]]!r}; correct it, or name "
                    "the recipe that defines it with --set recipe=FILE"
                )

    def doubts(self) -> list[str]:
        doubts = [
            f"no outcome has the {kind} {name!r} (they have: {', '.join(sorted(seen)) or 'none'})"
            for kind, names, seen in (
                ("category", (*self.categories, *self.without_categories), self._categories_seen),
                ("flag", (*self.flags, *self.without_flags), self._flags_seen),
            )
            for name in names
            if _folded(name) not in map(_folded, seen)
        ]
        return doubts + [f"left out for having no {kind} to compare: {n:,}" for kind, n in self._unscored.items()]


def _folded(name: str) -> str:
    return name.strip().casefold()


def _chosen(names: set[str], any_of: Collection[str], none_of: Collection[str]) -> bool:
    present = set(map(_folded, names))
    return (not any_of or not present.isdisjoint(map(_folded, any_of))) and present.isdisjoint(map(_folded, none_of))
