"""Choose among the rows of the view: by an expression, by its short forms, and by a seeded draw or by nearness."""

import difflib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from clipmill.clip import Flag
from clipmill.errors import ConfigError
from clipmill.progress import warn
from clipmill.scratch import Scratch, literal


@dataclass(frozen=True)
class Selection:
    """A row must pass all of it. An empty one passes every row that has answers."""

    where: str | None = None
    limit: int | None = None
    per: str | None = None
    seed: int = 0
    like: str | None = None
    """A text. The `limit` then keeps the nearest rows, and is no draw."""
    distinct: float | None = None
    """The similarity from which two rows are one group."""
    embedding: str | None = None
    """The task whose vectors are compared, if the rows have several."""
    categories: Collection[str] = ()
    without_categories: Collection[str] = ()
    flags: Collection[str] = ()
    without_flags: Collection[str] = ()
    min_confidence: float | None = None
    max_confidence: float | None = None
    min_support: float | None = None
    max_support: float | None = None
    recipe: str | None = None
    """A name, a hash or a file. The rows are then made from its results alone."""
    skipped: bool = False
    """Whether to keep the clips that a recipe's `skip` rule ended."""
    partial: bool = False
    """Whether to accept a source that is known to lack outcomes."""

    def __post_init__(self) -> None:
        if self.per is not None and self.limit is None:
            raise ConfigError("--per needs --limit N, the number of rows to draw for each value")
        if self.limit is not None and self.limit < 0:
            raise ConfigError(f"--limit is {self.limit}; give a number of rows")
        if self.like is not None and self.limit is None:
            raise ConfigError("--like needs --limit N, the number of nearest clips to keep")
        if self.like is not None and not self.like.strip():
            raise ConfigError('--like is empty; describe the clips, as in --like "a robot pours a drink"')
        if self.distinct is not None and not 0 < self.distinct <= 1:
            raise ConfigError(f"--distinct is {self.distinct:g}; give a similarity over 0 and up to 1, such as 0.95")

    @property
    def chooses(self) -> bool:
        return replace(self, seed=0, partial=False) != Selection()

    @property
    def tests_categories(self) -> bool:
        return bool(self.categories or self.without_categories)


NEAREST_FIRST = "-similarity, job_id"  # A bare name would mean a task of that name, where one is selected.
# Metadata is no answer, even if it has such a key.
CATEGORIES = """
    CASE WHEN code IS NOT NULL THEN json_extract_string(doc, '$.partial_answers.*.primary_category')
    WHEN json_exists(doc, '$.metadata.primary_category')
        THEN json_extract_string(json_merge_patch(doc, '{"metadata": null}'), '$.*.primary_category')
    ELSE json_extract_string(doc, '$.*.primary_category') END
"""
FLAGS = "json_extract_string(doc, '$.details.flags[*]')"
CONFIDENCE = "list_min(json_extract_string(doc, '$.details.confidence.*')::DOUBLE[])"
SUPPORT = "list_min(json_extract_string(doc, '$.details.claims.*[*].support')::DOUBLE[])"


def short_forms(
    scratch: Scratch, name: str, rows: str, clips: str, selection: Selection, defined: Callable[[], Iterable[str]]
) -> list[str]:
    """The conditions on `position` that the filters stand for. Doubts go to stderr.

    `clips` has each clip's whole row. A row from one recipe passes by the clip's categories too, so that an unsafe
    clip stays out. `defined` gives the categories that the known recipes have.
    """
    conditions = []

    def measure(table: str, fact: str, value: str) -> str:
        scratch.table(measured := f"{name}_{fact}", f"SELECT position, job_id, {value} AS value FROM {table}")
        return measured

    if selection.tests_categories:
        of_clips = measure(clips, "categories", CATEGORIES)
        named = (*selection.categories, *selection.without_categories)
        _check_names(scratch, of_clips, "category", named, defined)
        passes = _has(selection.categories, selection.without_categories)
        conditions.append(f"job_id IN (SELECT job_id FROM {of_clips} WHERE {passes})")
        if rows != clips and selection.without_categories:
            own = measure(rows, "own_categories", CATEGORIES)
            conditions.append(
                f"position IN (SELECT position FROM {own} WHERE {_has((), selection.without_categories)})"
            )
    if selection.flags or selection.without_flags:
        flags = measure(rows, "flags", FLAGS)
        _check_names(scratch, flags, "flag", (*selection.flags, *selection.without_flags), lambda: Flag)
        conditions.append(
            f"position IN (SELECT position FROM {flags} WHERE {_has(selection.flags, selection.without_flags)})"
        )
    for score, value, least, most in (
        ("confidence", CONFIDENCE, selection.min_confidence, selection.max_confidence),
        ("support", SUPPORT, selection.min_support, selection.max_support),
    ):
        if least is not None or most is not None:
            scores = measure(rows, score, value)
            if unscored := scratch.one(f"SELECT count(*) FROM {scores} WHERE value IS NULL")[0]:
                warn(f"left out for having no {score} to compare: {unscored:,}")
            within = f"value BETWEEN '{least or 0}'::DOUBLE AND '{'inf' if most is None else most}'::DOUBLE"
            conditions.append(f"position IN (SELECT position FROM {scores} WHERE {within})")
    return conditions


def draw(rows: str, selection: Selection) -> str:
    """Ranks as `submit --sample` does, so that a larger draw holds a smaller one, or with `--like` by `similarity`.

    With `--per`, the rows have a `value`.
    """
    first = f"sha256('{int(selection.seed)}:' || job_id)" if selection.like is None else NEAREST_FIRST
    order = f"ORDER BY {first}, position"
    within = "PARTITION BY value" if selection.per is not None else ""
    return f"FROM {rows} QUALIFY row_number() OVER ({within} {order}) <= {int(selection.limit or 0)}"


def _folded(name: str) -> str:
    return name.strip().lower()


def _has(any_of: Collection[str], none_of: Collection[str]) -> str:
    def has(names: Collection[str]) -> str:
        return f"list_has_any([lower(trim(name)) FOR name IN value], [lower(trim(name)) FOR name IN {literal(names)}])"

    return f"{has(any_of) if any_of else 'true'} AND NOT {has(none_of)}"


def _check_names(
    scratch: Scratch, table: str, kind: str, names: Iterable[str], defined: Callable[[], Iterable[str]]
) -> None:
    """A misspelt `unsafe` would let through all that it was meant to stop. A defined name is meant."""
    commonest = f"SELECT name FROM (SELECT unnest(value) AS name FROM {table}) WHERE name IS NOT NULL GROUP BY name"
    seen = {_folded(name): name for (name,) in scratch.query(f"{commonest} ORDER BY count(*) DESC LIMIT 10000")}
    for name in (name for name in names if _folded(name) not in seen):
        nearest = difflib.get_close_matches(_folded(name), seen, n=1)
        if nearest and _folded(name) not in map(_folded, defined()):
            or_name = ", or name the recipe that defines it with --set recipe=FILE" * (kind == "category")
            message = f"no outcome has the {kind} {name!r}, but some have {seen[nearest[0]]!r}; correct it{or_name}"
            raise ConfigError(message)
        warn(f"no outcome has the {kind} {name!r} (they have: {', '.join(sorted(seen.values())[:50]) or 'none'})")
