"""What `reconcile` holds a manifest against: the outcomes on the topics, or in a file of labels."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from clipmill.campaign.outcomes import timed_outcomes
from clipmill.campaign.scratch import Scratch
from clipmill.campaign.validation import identity
from clipmill.errors import ConfigError, JobError, Stage
from clipmill.kafka import Ledger, describe_topic, group_ledgers, read_dead_letters, read_topic, topic_offsets
from clipmill.kafka.dlq.states import LetterState, read_markers
from clipmill.kafka.recipes import read_recipes
from clipmill.kafka.results import read_results
from clipmill.kafka.submissions import readable
from clipmill.manifests import Manifest
from clipmill.manifests.cells import trimmed
from clipmill.manifests.json_rows import json_row
from clipmill.messages import Failure, Result, SplitResult, parse_job
from clipmill.nearest import unknown
from clipmill.progress import counted, warn
from clipmill.recipes import load_recipe
from clipmill.recipes.load import BUILT_IN
from clipmill.settings import Settings
from clipmill.storage.output import locate

_Letter = tuple[str | None, str, int]
"""A job's id, the code and the time."""


class Evidence:
    """`recipe` is a name, a hash or a file. With `labels`, no broker is asked."""

    def __init__(self, settings: Settings, recipe: str | None = None, labels: str | None = None) -> None:
        self._kafka = settings.kafka
        self._labels = locate(labels, settings.sources) if labels else None
        self._recipe = load_recipe(recipe).hash if recipe and Path(recipe).is_file() else recipe
        self._is_known = recipe is None or recipe in BUILT_IN or recipe != self._recipe
        self._numbers: dict[tuple[str, str], int] = {}
        self._names: set[str] = set()
        self.makers: list[str] = []
        """Each recipe and model that the wanted results have, in words."""
        self.any_stale = False
        if not labels:
            describe_topic(self._kafka, self._kafka.results_topic)  # Fails now, and not after a long read.

    def store(self, scratch: Scratch, manifest: Manifest) -> bool:
        """Fills the tables `letters`, `results` and perhaps `shots`. Returns whether any video has been split."""
        any_shots = False
        if self._labels:
            failures = ((each, ms) for each, ms in timed_outcomes(self._labels) if isinstance(each, Failure))
            letters: Iterable[_Letter] = ((failure.job_id, failure.error.code, ms) for failure, ms in failures)
            results = ((each, ms) for each, ms in timed_outcomes(self._labels) if isinstance(each, Result))
        else:
            letters = self._letters(manifest)
            results = ((result, record.timestamp_ms) for record, result in read_results(self._kafka))
        # Letters come first: one that is replayed meanwhile is then overruled by its result.
        scratch.store("letters", counted(letters, "reading dead letters"), id=str, code=str, ms=int)
        if not self._labels and (topics := [*readable(self._kafka, self._kafka.splitter.results_topic)]):
            any_shots = scratch.store("shots", self._shots(topics[0]), id=str, video=str, split=int) > 0
        rows = (self._row(result, ms) for result, ms in counted(results, "reading results"))
        scratch.store("results", rows, id=str, wanted=bool, maker=int, skipped=str, ms=int)
        self._refuse_unknown_recipe()
        return any_shots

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

    def _row(self, result: Result, ms: int) -> tuple[Any, ...]:
        recipe, model = result.details.recipe, result.details.model.name
        self._names.update((recipe.name, recipe.hash))
        wanted = self._recipe in (None, recipe.name, recipe.hash)
        self.any_stale |= not wanted
        if wanted and (recipe.hash, model) not in self._numbers:
            self._numbers[recipe.hash, model] = len(self.makers)
            self.makers.append(f"{recipe.name} ({recipe.hash}) on {model}")
        return result.job_id, wanted, self._numbers.get((recipe.hash, model)), result.details.skipped or "", ms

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

    def _shots(self, topic: str) -> Iterator[tuple[str | None, str, int]]:
        """A video without a shot has one row, without an id."""
        for number, record in enumerate(counted(read_topic(self._kafka, topic), "reading splits")):
            try:
                split = SplitResult.model_validate_json(record.value or b"")
            except ValidationError:
                warn(f"passing over {record.source}, which is not a video's list of shots")
            else:
                shots: Sequence[str | None] = split.shots
                yield from ((shot, split.job_id, number) for shot in shots or [None])
