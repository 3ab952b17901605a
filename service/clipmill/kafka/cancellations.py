"""Cancelled submissions: a compacted topic, which every worker and splitter follows."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, ValidationError

from clipmill.kafka.client.publisher import Publisher
from clipmill.kafka.client.reader import read_if_present
from clipmill.kafka.client.records import VIDEO_HEADER, Message, Record
from clipmill.kafka.client.topics import describe_topic, ensure_topics, topic_offsets
from clipmill.kafka.submissions import readable
from clipmill.settings.kafka import KafkaSettings


class Cancellation(BaseModel):
    """It goes by offsets, so that a replay, or a later submission of the same name, runs."""

    schema_version: Literal[1] = 1
    submission: str
    at: datetime
    ends: dict[str, dict[int, int]]
    """By topic and partition, where the log ended. Those of the deferred topics are only for `status`."""
    topic_ids: list[str]
    """Of those topics, since a topic that is made anew has the same offsets again."""

    def covers(self, record: Record) -> bool:
        """For a job of this submission. A shot goes with its video, whenever it was cut."""
        source = record.named_source(VIDEO_HEADER) or record.source
        return source.offset < self.ends.get(source.topic, {}).get(source.partition, 0)


def cancel_submission(settings: KafkaSettings, name: str) -> Cancellation:
    """Cancel the submission's jobs and videos that are on the topics now."""
    ensure_topics(settings, settings.cancellations_topic)
    ends, ids = {}, []
    for topic in readable(settings, *settings.job_topics, *settings.splitter.job_topics):
        ids.append(describe_topic(settings, topic).id)
        ends[topic] = {number: held.stop for number, held in topic_offsets(settings, topic).items()}
    cancellation = Cancellation(submission=name, at=datetime.now(UTC), ends=ends, topic_ids=ids)
    with Publisher(settings) as publisher:
        value = cancellation.model_dump_json().encode()
        publisher.publish([Message(settings.cancellations_topic, name.encode(), value, partition=0)])
    return cancellation


def cancellations_in(records: Iterable[Record], topic_id: str) -> Iterator[tuple[str, Cancellation]]:
    """Those for that topic, by name. A stray record cannot be taken off the topic, so it is passed over."""
    for record in records:
        with suppress(ValidationError):
            cancellation = Cancellation.model_validate_json(record.value or b"")
            if topic_id in cancellation.topic_ids:
                yield cancellation.submission, cancellation


def read_cancellations(settings: KafkaSettings) -> dict[str, Cancellation]:
    topic_id = describe_topic(settings, settings.jobs_topic).id
    return dict(cancellations_in(read_if_present(settings, settings.cancellations_topic), topic_id))
