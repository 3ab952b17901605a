"""Cancelled submissions: a compacted topic, which every worker and splitter follows."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, ValidationError

from clipmill.kafka.client.publisher import Publisher
from clipmill.kafka.client.reader import read_topic
from clipmill.kafka.client.records import VIDEO_HEADER, Message, Record
from clipmill.kafka.client.topics import MissingTopic, ensure_topics, topic_offsets
from clipmill.settings.kafka import KafkaSettings


class Cancellation(BaseModel):
    """It goes by offsets, so that a replay, or a later submission of the same name, runs."""

    schema_version: Literal[1] = 1
    submission: str
    at: datetime
    ends: dict[str, dict[int, int]]
    """By topic and partition, where the log ended."""

    def covers(self, record: Record) -> bool:
        """For a job of this submission. A shot goes with its video, whenever it was cut."""
        source = record.named_source(VIDEO_HEADER) or record.source
        return source.offset < self.ends.get(source.topic, {}).get(source.partition, 0)


def cancel_submission(settings: KafkaSettings, name: str) -> Cancellation:
    """Cancel the submission's jobs and videos that are on the topics now."""
    ensure_topics(settings, settings.cancellations_topic)
    ends = {}
    for topic in (name for view in (settings, settings.splitter) for name in (view.jobs_topic, view.urgent_topic)):
        with suppress(MissingTopic):
            ends[topic] = {number: held.stop for number, held in topic_offsets(settings, topic).items()}
    cancellation = Cancellation(submission=name, at=datetime.now(UTC), ends=ends)
    with Publisher(settings) as publisher:
        value = cancellation.model_dump_json().encode()
        publisher.publish([Message(settings.cancellations_topic, name.encode(), value, partition=0)])
    return cancellation


def cancellations_in(records: Iterable[Record]) -> Iterator[tuple[str, Cancellation]]:
    """Each with its submission's name. A stray record cannot be taken off the topic, so it is passed over."""
    for record in records:
        with suppress(ValidationError):
            cancellation = Cancellation.model_validate_json(record.value or b"")
            yield cancellation.submission, cancellation


def read_cancellations(settings: KafkaSettings) -> dict[str, Cancellation]:
    try:
        return dict(cancellations_in(read_topic(settings, settings.cancellations_topic)))
    except MissingTopic:
        return {}
