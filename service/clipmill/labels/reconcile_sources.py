"""What `reconcile` holds a manifest against: the outcomes on the topics, or in a file of labels."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from clipmill.errors import ConfigError, JobError, Stage
from clipmill.kafka import Ledger, describe_topic, group_ledgers, read_dead_letters, read_topic, topic_offsets
from clipmill.kafka.dlq.states import LetterState, read_markers
from clipmill.kafka.recipes import read_recipes
from clipmill.kafka.results import read_results
from clipmill.kafka.submissions import readable
from clipmill.labels.outcomes import timed_outcomes
from clipmill.manifests import Manifest
from clipmill.manifests.cells import trimmed
from clipmill.manifests.json_rows import json_row
from clipmill.manifests.validation import identity
from clipmill.nearest import unknown
from clipmill.progress import counted, warn
from clipmill.recipes import load_recipe
from clipmill.recipes.load import BUILT_IN
from clipmill.schema.failure import Outcome
from clipmill.schema.parse import parse_job
from clipmill.schema.result import Result, SplitResult
from clipmill.scratch import Scratch
from clipmill.settings import Settings
from clipmill.storage.output import locate

_Letter = tuple[str | None, str, int]
"""A job's id, the code and the time."""

_LETTERS = {"id": str, "code": str, "ms": int}
_SHOTS = {"id": str, "video": str, "split": int}
_LABELS = {"id": str, "name": str, "hash": str, "wanted": bool, "maker": int, "skipped": str, "ms": int}
# A job that names a recipe wants only that recipe's results, and so do the shots of such a video.
_BY_OWN_RECIPES = """
    WITH jobs AS (SELECT id, recipe, position FROM manifest WHERE recipe IS NOT NULL),
    own AS (
        SELECT id, arg_min(recipe, position) AS recipe FROM (
            FROM jobs UNION ALL SELECT shots.id, recipe, jobs.position FROM shots JOIN jobs ON jobs.id = video
        ) GROUP BY id
    )
    SELECT labels.* REPLACE (coalesce(recipe IN (name, hash), true) AS wanted) FROM labels LEFT JOIN own USING (id)
"""


class Evidence:
    """`recipe` is a name, a hash or a file, and overrules the jobs' own. With `labels`, no broker is asked."""

    def __init__(self, settings: Settings, recipe: str | None = None, labels: str | None = None) -> None:
        self._kafka = settings.kafka
        self._labels = locate(labels, settings.sources) if labels else None
        self._recipe = load_recipe(recipe).hash if recipe and Path(recipe).is_file() else recipe
        self._is_known = recipe is None or recipe in BUILT_IN or recipe != self._recipe
        self._numbers: dict[tuple[str, str], int] = {}
        self._names: set[str] = set()
        self.makers: list[str] = []
        """Each recipe and model that the wanted results have, in words."""
        if not labels:
            describe_topic(self._kafka, self._kafka.results_topic)  # Fails now, and not after a long read.

    def store(self, scratch: Scratch, manifest: Manifest) -> bool:
        """Fills the tables `letters`, `shots` and `results`. Returns whether any video has been split."""
        if self._labels:
            failures: list[_Letter] = []
            scratch.store("labels", self._rows(_results_apart(timed_outcomes(self._labels), failures)), **_LABELS)
            scratch.store("letters", failures, **_LETTERS)
            shots = scratch.store("shots", (), **_SHOTS)
        else:
            # Letters come first: one that is replayed meanwhile is then overruled by its result.
            scratch.store("letters", counted(self._letters(manifest), "reading dead letters"), **_LETTERS)
            shots = scratch.store("shots", self._shots(), **_SHOTS)
            results = ((result, record.timestamp_ms) for record, result in read_results(self._kafka))
            scratch.store("labels", self._rows(results), **_LABELS)
        self._refuse_unknown_recipe()
        scratch.view("results", "FROM labels" if self._recipe else _BY_OWN_RECIPES)
        return shots > 0

    def pending_ids(self) -> Iterator[tuple[str]]:
        """Of the jobs that the workers have not finished. It reads each of them."""
        kafka = self._kafka
        try:
            for topic in [] if self._labels else readable(kafka, *kafka.job_topics):
                held = topic_offsets(kafka, topic)
                ledgers = {number: Ledger(0) for number in held} | group_ledgers(kafka, topic)
                starts = {number: ledger.commit().offset for number, ledger in ledgers.items()}
                unread = {number: range(max(its.start, starts[number]), its.stop) for number, its in held.items()}
                for record in counted(read_topic(kafka, topic, unread), "reading pending jobs"):
                    if not ledgers[record.partition].is_finished(record.offset):
                        with suppress(JobError):
                            yield (parse_job(record.value).id,)
        except ConfigError as error:
            warn(f"cannot tell which jobs are still pending: {error}")

    def _rows(self, results: Iterable[tuple[Result, int]]) -> Iterator[tuple[Any, ...]]:
        for result, ms in counted(results, "reading results"):
            recipe, model = result.details.recipe, result.details.model.name
            self._names.update((recipe.name, recipe.hash))
            wanted = self._recipe in (None, recipe.name, recipe.hash)
            if wanted and (recipe.hash, model) not in self._numbers:
                self._numbers[recipe.hash, model] = len(self.makers)
                self.makers.append(f"{recipe.name} ({recipe.hash}) on {model}")
            maker = self._numbers.get((recipe.hash, model))
            yield result.job_id, recipe.name, recipe.hash, wanted, maker, result.details.skipped or "", ms

    def _refuse_unknown_recipe(self) -> None:
        """A misspelt name would make every result stale, and have it all labelled again."""
        if self._is_known or self._recipe is None or self._recipe in self._names:
            return
        if self._labels or read_recipes(self._kafka).find(self._recipe) is None:
            message = unknown("recipe", self._recipe, [*self._names, *BUILT_IN])
            raise ConfigError(f"{message}. It is no file, no result has it, and it is neither built in nor published")

    def _letters(self, manifest: Manifest) -> Iterator[_Letter]:
        """A worker names a record that it cannot parse by its offset, so that one is read as its row would be."""
        marked = read_markers(self._kafka)
        for letter in read_dead_letters(self._kafka):
            if marked(letter) is not LetterState.REPLAYED:
                error, ms = letter.failure.error, letter.record.timestamp_ms
                yield letter.failure.job_id, error.code, ms
                if error.stage == Stage.PARSE and letter.record.value:
                    text = trimmed(letter.record.value.decode(errors="surrogateescape"))
                    yield identity(manifest.understand(json_row(0, text))), error.code, ms

    def _shots(self) -> Iterator[tuple[str | None, str, int]]:
        """A video without a shot has one row, without an id."""
        topics = readable(self._kafka, self._kafka.splitter.results_topic)
        records = (record for topic in topics for record in read_topic(self._kafka, topic))
        for number, record in enumerate(counted(records, "reading splits")):
            try:
                split = SplitResult.model_validate_json(record.value or b"")
            except ValidationError:
                warn(f"passing over {record.source}, which is not a video's list of shots")
            else:
                shots: Sequence[str | None] = split.shots
                yield from ((shot, split.job_id, number) for shot in shots or [None])


def _results_apart(outcomes: Iterable[tuple[Outcome, int]], failures: list[_Letter]) -> Iterator[tuple[Result, int]]:
    """The failures go into the list, so that the labels are read, and perhaps downloaded, only once."""
    for outcome, ms in outcomes:
        if isinstance(outcome, Result):
            yield outcome, ms
        else:
            failures.append((outcome.job_id, outcome.error.code, ms))
