"""Choose outcomes by category, flags and confidence."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Filters:
    """An outcome must pass all of them. An empty one passes everything."""

    categories: Collection[str] = ()
    without_categories: Collection[str] = ()
    flags: Collection[str] = ()
    without_flags: Collection[str] = ()
    min_confidence: float | None = None
    max_confidence: float | None = None
    _categories_seen: set[str] = field(default_factory=set)
    _flags_seen: set[str] = field(default_factory=set)
    _unscored: int = 0

    def passes(self, row: dict[str, Any], answers: Collection[Any]) -> bool:
        details = row.get("details", {})
        categories = {str(a["primary_category"]) for a in answers if isinstance(a, dict) and "primary_category" in a}
        flags = set(details.get("flags", ()))
        self._categories_seen |= categories
        self._flags_seen |= flags
        return (
            _chosen(categories, self.categories, self.without_categories)
            and _chosen(flags, self.flags, self.without_flags)
            and self._is_confident(min(details.get("confidence", {}).values(), default=None))
        )

    def _is_confident(self, lowest: float | None) -> bool:
        if self.min_confidence is None and self.max_confidence is None:
            return True
        if lowest is None:
            self._unscored += 1
            return False
        return (self.min_confidence or 0) <= lowest and (self.max_confidence is None or lowest <= self.max_confidence)

    def doubts(self) -> list[str]:
        """A misspelt `unsafe` would let through all that it was meant to stop."""
        doubts = [
            f"no outcome has the {kind} {name!r} (they have: {', '.join(sorted(seen)) or 'none'})"
            for kind, names, seen in (
                ("category", (*self.categories, *self.without_categories), self._categories_seen),
                ("flag", (*self.flags, *self.without_flags), self._flags_seen),
            )
            for name in names
            if name not in seen
        ]
        if self._unscored:
            doubts.append(f"left out for having no confidence to compare: {self._unscored:,}")
        return doubts


def _chosen(present: set[str], any_of: Collection[str], none_of: Collection[str]) -> bool:
    return (not any_of or not present.isdisjoint(any_of)) and present.isdisjoint(none_of)
