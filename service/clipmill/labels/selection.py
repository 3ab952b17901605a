"""Read the outcomes once, and keep the latest that pass the filters. Memory does not grow with their number."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from clipmill.errors import ConfigError, JobError
from clipmill.kafka import DeadLetter, read_dead_letters
from clipmill.kafka.results import read_results
from clipmill.labels.filters import Filters
from clipmill.labels.known_recipes import known_recipes, local_recipes
from clipmill.labels.outcomes import timed_outcomes
from clipmill.progress import counted, rows, warn
from clipmill.recipes import Recipe, load_recipe
from clipmill.schema.failure import Outcome
from clipmill.schema.parse import parse_job
from clipmill.schema.result import Result
from clipmill.scratch import Mask, Scratch, scratch_space
from clipmill.settings import Settings
from clipmill.settings.kafka import KafkaSettings
from clipmill.storage.output import locate

_COLUMNS = {
    "job_id": str, "labeller": int, "timestamp_ms": int, "wanted": bool, "skipped": bool, "category_passes": bool,
    "value": bytes,
}  # fmt: skip
# A dead letter has no labeller, and ranks below every result.
_RANK = "(((labeller IS NOT NULL)::HUGEINT << 64) + timestamp_ms) * 1_000_000_000_000 + position"
_LATEST_OF_EACH_CLIP = f"SELECT arg_max(position, {_RANK}) FROM outcomes WHERE wanted GROUP BY job_id"
_LATEST_OF_EACH_LABELLER = f"""
    SELECT arg_max(position, {_RANK}) FROM outcomes
    WHERE wanted AND labeller IS NOT NULL GROUP BY job_id, labeller
    UNION ALL
    SELECT arg_max(position, {_RANK}) FROM outcomes
    ANTI JOIN (SELECT job_id FROM outcomes WHERE wanted AND labeller IS NOT NULL) USING (job_id)
    WHERE labeller IS NULL GROUP BY job_id
"""
# arg_max passes over nulls, so this is the latest result that has a category.
_CLIP_PASSES = f"""
    SELECT position FROM outcomes SEMI JOIN (
        SELECT job_id FROM outcomes GROUP BY job_id HAVING coalesce(arg_max(category_passes, {_RANK}), {{otherwise}})
    ) USING (job_id)
"""
_MOST_LISTED = 8


class Origin(NamedTuple):
    """A recipe with a model."""

    recipe: str
    recipe_hash: str
    model: str
    revision: str | None

    def __str__(self) -> str:
        model = f"{self.model}@{self.revision[:8]}" if self.revision else self.model
        return f"{self.recipe} ({self.recipe_hash}) on {model}"


@dataclass(frozen=True)
class Tally:
    """Each outcome that was read counts in one of these."""

    chosen: int
    superseded: int
    filtered: int
    skipped: int
    failures: int
    """Those in a file, unless they were asked for."""

    def __str__(self) -> str:
        text = f"{rows(self.chosen)}; {self.superseded:,} superseded, {self.filtered:,} filtered out"
        if self.skipped:
            text += f", {self.skipped:,} skipped by their recipe (--skipped keeps them)"
        return f"{text}, {self.failures:,} failed" if self.failures else text


@dataclass(frozen=True)
class Selection:
    """It can be read many times, always in the order of its source."""

    tally: Tally
    labellers: Counter[Origin]
    """How many of the chosen results each has made."""
    recipes: Callable[[], dict[str, Recipe]]
    """Looks up those of their recipes that are known, by hash."""
    _scratch: Scratch
    _chosen: Mask

    def values(self) -> Iterator[bytes]:
        """Each outcome as JSON."""
        return (value for (value,) in self._scratch.rows("outcomes", self._chosen, "value"))

    def results(self) -> Iterator[Result]:
        """For a selection without dead letters."""
        return map(Result.model_validate_json, self.values())


@contextmanager
def select(
    source: str | None,
    settings: Settings,
    filters: Filters,
    *,
    latest: bool = True,
    dead_letters: bool = False,
    on_row: Callable[[dict[str, Any]], None] = lambda _: None,
) -> Iterator[Selection]:
    """From any file of results, a sink's folder or, without a source, Kafka. Doubts go to stderr.

    There is one row for each clip or, without `latest`, for each clip, recipe and model. The filters see only those
    rows: an old `human` does not stand in for a new `unsafe`. `on_row` sees each row that may come to be chosen.
    """
    recipe = load_recipe(filters.recipe).hash if filters.recipe and os.path.isfile(filters.recipe) else filters.recipe  # noqa: PTH113
    labellers: dict[Origin, int] = {}
    failures = 0

    def is_wanted(labeller: Origin) -> bool:
        return recipe in (None, labeller.recipe, labeller.recipe_hash)

    def recipes_of(some: Iterable[Origin]) -> dict[str, Recipe]:
        return known_recipes(settings, (labeller.recipe_hash for labeller in some), published=source is None)

    def defined_categories() -> list[str]:
        recipes = [*local_recipes(settings), *recipes_of(labellers).values()]
        return [name for known in recipes for task in known.tasks.values() for name in task.categories or ()]

    def outcomes() -> Iterator[tuple[Any, ...]]:
        nonlocal failures
        for outcome, value, timestamp_ms in _read(source, settings, dead_letters):
            if isinstance(outcome, Result):
                details, answers = outcome.details, outcome.answers.values()
                labeller = Origin(details.recipe.name, details.recipe.hash, details.model.name, details.model.revision)
                number, wanted = labellers.setdefault(labeller, len(labellers)), is_wanted(labeller)
                skipped = bool(details.skipped) and not filters.skipped
            elif dead_letters:
                answers, number, wanted, skipped = (outcome.partial_answers or {}).values(), None, True, False
            else:
                failures += 1
                continue
            if passes := wanted and not skipped and filters.passes(row := from_json(value), answers):
                on_row(row)
            verdict = filters.category_passes(answers)
            yield outcome.job_id, number, timestamp_ms, wanted, skipped, verdict, value if passes else None

    with scratch_space() as scratch:
        count = scratch.store("outcomes", outcomes(), **_COLUMNS)
        if labellers and not any(map(is_wanted, labellers)):
            there = ", ".join(dict.fromkeys(f"{made.recipe} ({made.recipe_hash})" for made in labellers))
            raise ConfigError(f"no result has the recipe {filters.recipe!r}; they have: {there}")
        filters.refuse_near_misses(defined_categories)

        def where(condition: str) -> Mask:
            return scratch.mask("outcomes", f"SELECT position FROM outcomes WHERE {condition}")

        newest = scratch.mask("outcomes", _LATEST_OF_EACH_CLIP if latest else _LATEST_OF_EACH_LABELLER)
        chosen = newest & where("value IS NOT NULL")
        if filters.categories or filters.without_categories:
            chosen &= scratch.mask("outcomes", _CLIP_PASSES.format(otherwise=not filters.categories))
        kept, skipped = int(chosen.sum()), int((newest & where("skipped")).sum())
        superseded = int((where("wanted") & ~newest).sum())
        tally = Tally(kept, superseded, count - kept - superseded - skipped, skipped, failures)
        made = Counter(number for (number,) in scratch.rows("outcomes", chosen, "labeller"))
        shares = Counter({labeller: made[number] for labeller, number in labellers.items() if made[number]})
        for doubt in [*filters.doubts(), *_mixes(shares, latest)]:
            warn(doubt)
        yield Selection(tally, shares, lambda: recipes_of(shares), scratch, chosen)


def _mixes(shares: Counter[Origin], latest: bool) -> list[str]:
    recipes, models = {made.recipe_hash for made in shares}, {(made.model, made.revision) for made in shares}
    if not (mixed := [f"{n} {kind}" for kind, n in (("recipes", len(recipes)), ("models", len(models))) if n > 1]):
        return []
    listed = ", ".join(f"{count:,} by {labeller}" for labeller, count in shares.most_common(_MOST_LISTED))
    more = ", and more" if len(shares) > _MOST_LISTED else ""
    advice = "--recipe HASH keeps one recipe's rows" + ("" if latest else ", and --latest one row a clip")
    return [f"the rows mix {' and '.join(mixed)}: {listed}{more}; {advice}"]


def _read(source: str | None, settings: Settings, dead_letters: bool) -> Iterator[tuple[Outcome, bytes, int]]:
    """Each outcome, its JSON and its time."""
    if source is None:
        return _read_kafka(settings.kafka, dead_letters)
    timed = counted(timed_outcomes(locate(source, settings.sources)), "reading results")
    return ((outcome, outcome.to_json(), timestamp_ms) for outcome, timestamp_ms in timed)


def _read_kafka(settings: KafkaSettings, dead_letters: bool) -> Iterator[tuple[Outcome, bytes, int]]:
    for record, result in counted(read_results(settings), "reading results"):
        yield result, record.value or b"", record.timestamp_ms
    for letter in counted(read_dead_letters(settings) if dead_letters else [], "reading dead letters"):
        yield letter.failure, to_json(_letter_row(letter)), letter.record.timestamp_ms


def _letter_row(letter: DeadLetter) -> dict[str, Any]:
    """The failure, with the job's range and metadata as they were submitted."""
    row = letter.failure.model_dump(mode="json", exclude_none=True)
    with suppress(JobError):
        job = parse_job(letter.record.value)
        row |= job.model_dump(exclude={"url", "job_id", "tasks", "recipe"}, exclude_none=True)
    return row
