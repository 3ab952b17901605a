"""What `reconcile` holds a manifest against: the outcomes on the topics, or in a file of labels."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from clipmill.errors import ConfigError, JobError, Stage
from clipmill.kafka import Ledger, describe_topic, group_ledgers, read_topic, topic_offsets
from clipmill.kafka.recipes import read_recipes
from clipmill.kafka.results import topic_holes
from clipmill.kafka.submissions import readable
from clipmill.labels.makers import made_by, makers_of
from clipmill.labels.sources import OutcomeTable, refuse_holes, unreplayed_letters
from clipmill.labels.view import define_labels
from clipmill.manifests import Manifest
from clipmill.manifests.cells import trimmed
from clipmill.manifests.json_rows import json_row
from clipmill.manifests.validation import identity
from clipmill.nearest import unknown
from clipmill.progress import counted, warn
from clipmill.recipes import load_recipe
from clipmill.recipes.load import BUILT_IN
from clipmill.schema.parse import parse_job
from clipmill.schema.result import SplitResult
from clipmill.scratch import Scratch, literal
from clipmill.settings import Settings

# A job that names a recipe wants only that recipe's results, and so do the shots of such a video.
_OWN_RECIPES = """
    WITH jobs AS (SELECT id, recipe, position FROM manifest WHERE recipe IS NOT NULL)
    SELECT id AS job_id, arg_min(recipe, position) AS asked FROM (
        FROM jobs UNION ALL SELECT shots.id, recipe, jobs.position FROM shots JOIN jobs ON jobs.id = video
    ) GROUP BY id
"""


class Evidence:
    """`recipe` is a name, a hash or a file, and overrules the jobs' own. With `labels`, no broker is asked."""

    def __init__(
        self, settings: Settings, recipe: str | None = None, labels: str | None = None, *, partial: bool = False
    ) -> None:
        self._settings, self._kafka, self._labels, self._partial = settings, settings.kafka, labels, partial
        self._recipe = load_recipe(recipe).hash if recipe and Path(recipe).is_file() else recipe
        self._is_known = recipe is None or recipe in BUILT_IN or recipe != self._recipe
        if not labels:
            describe_topic(self._kafka, self._kafka.results_topic)  # Fails now, and not after a long read.

    def store(self, scratch: Scratch, manifest: Manifest) -> None:
        """Fills `letters`, `shots`, `results`, of which some are `wanted`, and `labels`, the view over those."""
        table = OutcomeTable(scratch, "outcomes")
        if self._labels:
            scratch.view("letters", "SELECT job_id AS id, code, ms, position FROM outcomes WHERE code IS NOT NULL")
        else:
            refuse_holes("Kafka", topic_holes(self._kafka, self._kafka.dead_letters_topic), partial=self._partial)
            # Letters come first: one that is replayed meanwhile is then overruled by its result.
            scratch.store("letters", counted(self._letters(manifest), "reading dead letters"), id=str, code=str, ms=int)
        scratch.store("shots", () if self._labels else self._shots(), id=str, video=str, split=int)
        table.load(self._labels, self._settings, dead_letters=False, partial=self._partial)
        self._refuse_unknown_recipe(scratch)
        asked = literal(self._recipe) if self._recipe else "asked"
        scratch.table("own_recipes", _OWN_RECIPES)
        scratch.view("results", f"""
            SELECT * EXCLUDE (asked), {asked} IS NULL OR {made_by(asked)} AS wanted
            FROM outcomes LEFT JOIN own_recipes USING (job_id) WHERE code IS NULL
        """)  # fmt: skip
        define_labels(scratch, "labels", "(FROM results WHERE wanted)", merge=False)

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

    def _refuse_unknown_recipe(self, scratch: Scratch) -> None:
        """A misspelt name would make every result stale, and have it all labelled again."""
        if self._is_known or self._recipe is None:
            return
        names = {name for makers in makers_of(scratch, "outcomes") for maker in makers for name in maker[:2]}
        if self._recipe not in names and (self._labels or read_recipes(self._kafka).find(self._recipe) is None):
            message = unknown("recipe", self._recipe, [*names, *BUILT_IN])
            raise ConfigError(f"{message}. It is no file, no result has it, and it is neither built in nor published")

    def _letters(self, manifest: Manifest) -> Iterator[tuple[str | None, str, int]]:
        """A worker names a record that it cannot parse by its offset, so that one is read as its row would be."""
        for letter in unreplayed_letters(self._kafka):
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
