"""Read back the outcomes that the workers have committed."""

import logging
from collections.abc import Iterator, Mapping

from pydantic import ValidationError

from clipmill.errors import ConfigError
from clipmill.kafka.client.reader import read_topic
from clipmill.kafka.client.records import Record
from clipmill.kafka.client.topics import describe_topic, topic_offsets
from clipmill.kafka.dlq.letters import DeadLetter, json_object, read_dead_letters
from clipmill.kafka.dlq.states import LetterState, read_markers
from clipmill.schema.parse import explain
from clipmill.schema.result import Result
from clipmill.settings.kafka import KafkaSettings

# Unconfigured, structlog would print to the stdout of a program that uses the client.
log = logging.getLogger(__name__)


def read_results(
    settings: KafkaSettings, offsets: Mapping[int, range] | None = None
) -> Iterator[tuple[Record, Result]]:
    """See `read_topic`."""
    for record in read_topic(settings, settings.results_topic, offsets):
        if (result := result_of(record)) is not None:
            yield record, result


def result_holes(settings: KafkaSettings) -> list[str]:
    """What has been deleted from the results and from the dead letters, in sentences. Empty if both are whole."""
    return [*topic_holes(settings, settings.results_topic), *topic_holes(settings, settings.dead_letters_topic)]


def topic_holes(settings: KafkaSettings, topic: str) -> list[str]:
    """One sentence, or none. Transaction markers count as offsets, so there were fewer records than that."""
    if describe_topic(settings, topic).is_compacted:
        return [f"{topic} is compacted, so it may keep only the newest record of each key"]
    held = topic_offsets(settings, topic).values()
    gone, total = sum(each.start for each in held), sum(each.stop for each in held)
    return [f"retention or an operator has deleted {gone:,} of the {total:,} offsets of {topic}"] if gone else []


def result_of(record: Record) -> Result | None:
    """A stray record cannot be taken off a topic, so it is passed over with a warning."""
    try:
        return Result.model_validate_json(record.value or b"")
    except ValidationError as error:
        version = json_object(record.value).get("schema_version")
        if isinstance(version, int) and version > 1:
            raise ConfigError(f"{record.source} is a version {version} result; upgrade clipmill") from None
        log.warning("passing over %s, which is not a result: %s", record.source, explain(error))
        return None


def open_letters(settings: KafkaSettings) -> Iterator[DeadLetter]:
    """The dead letters that have been neither replayed nor dismissed."""
    state = read_markers(settings)
    return (letter for letter in read_dead_letters(settings) if state(letter) is LetterState.OPEN)
