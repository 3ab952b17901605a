"""From a source and a selection to the view of the chosen rows, which is what every reader of results queries."""

import os
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path

import duckdb

from clipmill.errors import ConfigError
from clipmill.labels.expression import evaluate
from clipmill.labels.known_recipes import known_recipes, local_recipes
from clipmill.labels.makers import made_by, makers_of, mix_of
from clipmill.labels.selection import NEAREST_FIRST, Selection, draw, short_forms
from clipmill.labels.shapes import JSON, NULL, Shape, columns, either, recipe_shape, schema_shape
from clipmill.labels.similar import define_groups, define_nearness, text_vector
from clipmill.labels.sources import OutcomeTable, outcome_of
from clipmill.labels.stored_vectors import vector_column
from clipmill.labels.typed import learn_shape, nested, structure, transformed, value_at
from clipmill.labels.vectors import Embeddings, Vectors, embeddings_of
from clipmill.labels.view import define_labels
from clipmill.progress import rows, warn
from clipmill.recipes import Recipe, load_recipe
from clipmill.schema.failure import Outcome
from clipmill.schema.result import Details
from clipmill.scratch import Scratch, identifier, literal, scratch_space
from clipmill.settings import Settings

_MOST_LISTED = 8


@dataclass(frozen=True)
class Tally:
    chosen: int
    superseded: int
    """Outcomes of which nothing is current."""
    filtered: int
    skipped: int
    failures: int
    """Jobs without a result, unless they were asked for."""

    def __str__(self) -> str:
        text = f"{rows(self.chosen)}; {self.superseded:,} superseded, {self.filtered:,} filtered out"
        if self.skipped:
            text += f", {self.skipped:,} skipped by their recipe (--skipped keeps them)"
        return f"{text}, {self.failures:,} failed" if self.failures else text


class Labels:
    """Reads the source once, and defines the view `name` in the scratch database. Doubts go to stderr.

    The view has the columns of `view.with_keys`, with the row as JSON in `doc`, less the vectors that `stored` has.
    The selection sees only what is current: an old `human` does not stand in for a new `unsafe`. `failures` keeps the
    jobs that have no result.
    """

    def __init__(
        self,
        scratch: Scratch,
        source: str | Path | None,
        settings: Settings,
        selection: Selection,
        *,
        name: str = "labels",
        failures: bool = False,
        history: bool = False,
    ) -> None:
        self.scratch, self.name = scratch, name
        self._settings, self._published, self._selection = settings, source is None, selection
        outcomes = OutcomeTable(scratch, f"{name}_outcomes")
        outcomes.load(source, settings, dead_letters=failures, partial=selection.partial)
        self._all, self.stored = outcomes.name, outcomes.vectors
        self.selection = selection
        self.unfiltered = self._kept  # the view before the filters and the draw
        self.filtered = f"{name}_filtered"  # after the filters, but before `--distinct` and `--limit`
        self.order = "" if selection.like is None else f"ORDER BY {NEAREST_FIRST}"  # which an output must keep
        superseded = define_labels(scratch, f"{name}_current", self._of_recipe(), history=history)
        self.stored.follow(f"{name}_current_parts")
        kept = f"{'true' if failures else 'code IS NULL'} AND {'true' if selection.skipped else 'skipped IS NULL'}"
        scratch.view(self._kept, f"FROM {name}_current WHERE {kept}")
        self._choose(of_one_recipe=history or selection.recipe is not None)
        current, failed, skipped = scratch.one(f"SELECT count(*), count(code), count(skipped) FROM {name}_current")
        failed, skipped = 0 if failures else failed, 0 if selection.skipped else skipped
        [chosen] = scratch.one(f"SELECT count(*) FROM {name}")
        [others] = scratch.one(f"SELECT (SELECT count(*) FROM {self._all}) - (SELECT count(*) FROM {name}_wanted)")
        self.tally = Tally(chosen, superseded, others + current - chosen - failed - skipped, skipped, failed)

    @property
    def _kept(self) -> str:
        return f"{self.name}_kept"

    def outcomes(self, sql: str | None = None) -> Iterator[Outcome]:
        """Those in the first column of a query, or all. For the few rows that Python shows or cuts."""
        return (
            outcome_of(row[0]) for row in self.scratch.query(sql or f"SELECT doc FROM {self.name} ORDER BY position")
        )

    def embeddings(self, rows: str | None = None) -> Embeddings | None:
        """Of the chosen rows, or of another view of them. None if they name none. Two models are refused."""
        return embeddings_of(self.scratch, self.stored, rows or self.name, self.selection.embedding)

    def vectors(self, rows: str | None = None) -> Vectors | None:
        """As `embeddings`, but numbered in an order that does not depend on the source's."""
        embeddings = self.embeddings(rows)
        order = f"SELECT position FROM {rows or self.name} ORDER BY md5_number(job_id), recipe_hash, model, revision"
        return (embeddings and Vectors(embeddings, order)) or None

    def warn_of_a_mix(self) -> None:
        if shares := mix_of(self.scratch, self.name):
            counts = {"recipes": len({made[1] for made in shares}), "models": len({made[2:] for made in shares})}
            mixed = " and ".join(f"{count} {kind}" for kind, count in counts.items() if count > 1)
            listed = ", ".join(f"{count:,} by {maker}" for maker, count in shares.most_common(_MOST_LISTED))
            more = ", and more" if len(shares) > _MOST_LISTED else ""
            warn(f"the rows mix {mixed}: {listed}{more}; --recipe HASH keeps one recipe's answers")

    @cached_property
    def recipes(self) -> list[Recipe]:
        """Those of the rows' recipes that are known."""
        hashes = {made.recipe_hash for makers in makers_of(self.scratch, self._kept) for made in makers}
        return [*known_recipes(self._settings, hashes, published=self._published).values()]

    def shape(self, table: str | None = None) -> Shape:
        """Of every row before the filters, or of a table made from them, and of all that their recipes can answer.

        It is the shape of `doc`, and so has no vectors.
        """
        shape = self._shape if table is None else learn_shape(self.scratch, table)
        return either(self._with_recipes(shape), {"details": self._added})

    def _with_recipes(self, shape: Shape) -> Shape:
        if mixed := [task for task in self.embedded if shape.get(task, NULL) != NULL]:
            raise ConfigError(
                f"the task {mixed[0]!r} cannot be one column, since only some of its answers are embeddings; "
                "choose one recipe with --recipe, or export JSON Lines"
            )
        shapes = [shape, *(_typed(recipe_shape(recipe)) for recipe in self.recipes)]
        return reduce(either, ({key: each[key] for key in each if key not in self.embedded} for each in shapes))

    @cached_property
    def embedded(self) -> list[str]:
        """The tasks that have a vector in some row before the filters."""
        return self.stored.tasks(self._kept)

    @cached_property
    def _shape(self) -> Shape:
        return learn_shape(self.scratch, self._kept)

    def _of_recipe(self) -> str:
        wanted, condition = f"{self.name}_wanted", "true"
        if (given := self._selection.recipe) is not None:
            recipe = load_recipe(given).hash if os.path.isfile(given) else given  # noqa: PTH113 (it may be too long)
            there = {made[:2] for makers in makers_of(self.scratch, self._all) for made in makers}
            if there and not any(recipe in pair for pair in there):
                listed = ", ".join(f"{name} ({digest})" for name, digest in sorted(there))
                raise ConfigError(f"no result has the recipe {given!r}; they have: {listed}")
            condition = f"code IS NOT NULL OR {made_by(literal(recipe))}"
        self.scratch.view(wanted, f"FROM {self._all} WHERE {condition}")
        return wanted

    def _choose(self, *, of_one_recipe: bool) -> None:
        scratch, name, selection, clips = self.scratch, self.name, self._selection, self._kept
        if of_one_recipe and selection.tests_categories:
            define_labels(scratch, clips := f"{name}_clips", self._all)

        def defined() -> list[str]:
            recipes = [*local_recipes(self._settings), *self.recipes]
            return [
                category for each in recipes for task in each.tasks.values() for category in task.kind.category_names
            ]

        def evaluated(flag: str, text: str, kind: str) -> str:
            details = {"details": _typed(schema_shape(Details.model_json_schema()))}
            shape = either(details, self._with_recipes(self._shape))
            evaluate(scratch, table := f"{name}_{flag}", self._kept, self.stored, shape, f"--{flag}", text, kind)
            return table

        conditions = short_forms(scratch, name, self._kept, clips, selection, defined)
        if selection.where is not None:
            conditions.append(
                f"position IN (SELECT position FROM {evaluated('where', selection.where, 'BOOLEAN')} WHERE value)"
            )
        if conditions:
            scratch.table(f"{name}_passed", f"SELECT position FROM {self._kept} WHERE {' AND '.join(conditions)}")
        scratch.view(
            self.filtered, f"FROM {self._kept}" + f" SEMI JOIN {name}_passed USING (position)" * bool(conditions)
        )
        if selection.limit is None and selection.distinct is None:
            return scratch.view(name, f"FROM {self.filtered}")
        chosen = self._compared()
        if selection.per is not None:
            chosen = f"FROM ({chosen}) JOIN {evaluated('per', selection.per, 'VARCHAR')} USING (position)"
        if selection.limit is not None:
            chosen = draw(f"({chosen})", selection)
        if not (added := [*self._added]):
            scratch.table(f"{name}_chosen", f"SELECT position FROM ({chosen})")
            return scratch.view(name, f"FROM {self._kept} SEMI JOIN {name}_chosen USING (position)")
        scratch.table(f"{name}_chosen", f"SELECT position, {', '.join(added)} FROM ({chosen})")
        patch = f"to_json({{'details': struct_pack({', '.join(added)})}})"
        doc = f"CASE WHEN {added[0]} IS NULL THEN doc ELSE json_merge_patch(doc, {patch})::VARCHAR END"
        return scratch.view(
            name, f"SELECT * REPLACE ({doc} AS doc) FROM {self._kept} JOIN {name}_chosen USING (position)"
        )

    @property
    def _added(self) -> Shape:
        """What the selection adds to a row's `details`, and to the view as columns."""
        like, distinct = self.selection.like is not None, self.selection.distinct is not None
        return ({"similarity": "DOUBLE"} if like else {}) | ({"similar_jobs": ["VARCHAR"]} if distinct else {})

    def _compared(self) -> str:
        """The `position`, `job_id` and added columns of the filtered rows that `--like` and `--distinct` leave."""
        selection, chosen = self.selection, f"SELECT position, job_id FROM {self.filtered}"
        if not self._added:
            return chosen
        if (embeddings := self.embeddings(self.filtered)) is None:
            if not self.scratch.one(f"SELECT count(*) FROM {self.filtered}")[0]:
                return f"SELECT *, NULL::DOUBLE AS similarity, NULL::VARCHAR[] AS similar_jobs FROM ({chosen})"
            raise ConfigError(
                f"{'--distinct' if selection.like is None else '--like'} compares embeddings, and no row has one; "
                "label the clips with an `embed` task first, as in `submit LABELS --recipe embed`"
            )
        nearness, groups = selection.like and f"{self.name}_nearness", f"{self.name}_groups"
        if selection.like and nearness:
            define_nearness(embeddings, nearness, text_vector(selection.like, embeddings.model, self._settings))
            chosen = f"FROM ({chosen}) JOIN {nearness} USING (position)"
        if selection.distinct is not None:
            define_groups(embeddings, groups, selection.distinct, nearness)
            lists = f"SELECT keeper AS position, list_sort(list(job_id)) AS similar_jobs FROM {groups} GROUP BY keeper"
            chosen = f"FROM ({chosen}) ANTI JOIN {groups} USING (position) LEFT JOIN ({lists}) USING (position)"
        return chosen


def _typed(shape: Shape) -> Shape:
    """Less what a schema leaves open, which the values decide."""
    return nested((path, kind) for path, kind in columns(shape) if kind != JSON)


@contextmanager
def open_labels(
    source: str | Path | None,
    settings: Settings,
    selection: Selection,
    *,
    failures: bool = False,
    history: bool = False,
) -> Iterator[Labels]:
    """With a scratch database of their own."""
    with scratch_space() as scratch:
        yield Labels(scratch, source, settings, selection, failures=failures, history=history)


def labels_relation(
    source: str | Path | None, settings: Settings, selection: Selection, *, history: bool
) -> duckdb.DuckDBPyRelation:
    """Objects are structs, so that the paths of `--where` work on it too."""
    with ExitStack() as stack:
        labels = stack.enter_context(open_labels(source, settings, selection, history=history))
        shape = labels.shape()
        cells = {key: value_at((key,)) for key in shape} | {task: vector_column(task) for task in labels.embedded}
        named = [f"{cells[key]} AS {identifier(key)}" for key in sorted(cells, key=lambda key: key == "details")]
        rows = transformed(labels.stored.joined(labels.name, labels.embedded), structure(shape))
        connection = labels.scratch.connect()
        relation = connection.sql(f"SELECT {', '.join(named)} FROM {rows} {labels.order}")
        weakref.finalize(connection, stack.pop_all().close)
    return relation
