"""Which of a manifest's jobs have been sent before: they are on a topic or, once they have expired, have an outcome."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from pydantic import ValidationError

from clipmill.errors import JobError
from clipmill.kafka import read_dead_letters, read_topic
from clipmill.kafka.dlq.letters import named_recipe
from clipmill.kafka.results import result_holes, topic_holes
from clipmill.kafka.submissions import Submission, readable
from clipmill.labels.sources import OutcomeTable, refuse_holes
from clipmill.progress import counted
from clipmill.schema.parse import parse_job
from clipmill.schema.result import SplitResult
from clipmill.scratch import Mask, Scratch
from clipmill.settings.kafka import KafkaSettings

_Sent = tuple[str, str | None]
"""A job's id, and the recipe that it named."""

_SENT = """
    SELECT manifest.position FROM manifest
    SEMI JOIN sent ON manifest.id = sent.id AND manifest.recipe IS NOT DISTINCT FROM sent.recipe
"""
# A result does not say whether its job named the recipe, or took the worker's. Its submission or its job does.
_LABELLED = """
    WITH named AS (
        SELECT position AS result, job_id AS id, doc->>'$.details.submission' AS name,
            unnest([recipe, recipe_hash]) AS recipe
        FROM results
    ), asked AS (
        FROM named SEMI JOIN submissions USING (name, recipe) UNION ALL FROM named SEMI JOIN sent USING (id, recipe)
    )
    SELECT position FROM manifest SEMI JOIN named USING (id, recipe)
    UNION ALL
    SELECT position FROM manifest SEMI JOIN (FROM named ANTI JOIN asked USING (result)) USING (id) WHERE recipe IS NULL
"""


def sent_before(
    scratch: Scratch, settings: KafkaSettings, submissions: Iterable[Submission], *, split: bool, partial: bool
) -> Mask:
    """Of the table `manifest`. A clip with another recipe is another job. Raises ConfigError if it cannot be known."""
    topics = [*readable(settings, *settings.job_topics)]
    if any(topic_holes(settings, topic) for topic in topics):
        refuse_holes("some jobs have expired, and Kafka", result_holes(settings), partial=partial)
    named = [(each.name, each.recipe) for each in submissions]
    # Jobs come first: one that expires meanwhile is then found by its outcome.
    sent = chain(_jobs(settings, topics), _letters(settings), _splits(settings, dict(named)) if split else ())
    scratch.store("sent", sent, id=str, recipe=str)
    known = scratch.mask("manifest", _SENT)
    if not split:
        scratch.store("submissions", named, name=str, recipe=str)
        OutcomeTable(scratch, "results").add_records(
            counted(read_topic(settings, settings.results_topic), "reading results")
        )
        known |= scratch.mask("manifest", _LABELLED)
    return known


def _jobs(settings: KafkaSettings, topics: Iterable[str]) -> Iterator[_Sent]:
    for topic in topics:
        for record in counted(read_topic(settings, topic), f"reading {topic}"):
            with suppress(JobError):
                job = parse_job(record.value)
                yield job.id, job.recipe


def _letters(settings: KafkaSettings) -> Iterator[_Sent]:
    """Workers and splitters share their topic."""
    for letter in counted(read_dead_letters(settings), "reading dead letters"):
        if letter.source and letter.source.topic in settings.job_topics:
            yield letter.failure.job_id, named_recipe(letter.record)


def _splits(settings: KafkaSettings, recipes: dict[str | None, str | None]) -> Iterator[_Sent]:
    for record in counted(read_topic(settings, settings.results_topic), "reading splits"):
        with suppress(ValidationError):
            video = SplitResult.model_validate_json(record.value or b"")
            yield video.job_id, video.submission and recipes.get(video.submission)
