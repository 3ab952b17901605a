"""Send jobs in batches, and record how far a manifest has got.

The progress goes to a compacted topic in the transaction that carries each batch, so after any crash the two agree.
A file could not promise that, and would not follow the user to another machine.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ValidationError

from clipmill.errors import ConfigError
from clipmill.kafka.client.connection import admin_client
from clipmill.kafka.client.publisher import Publisher
from clipmill.kafka.client.reader import read_topic
from clipmill.kafka.client.records import Message
from clipmill.kafka.client.topics import MissingTopic, create_compacted_topic
from clipmill.messages import explain
from clipmill.redact import redact_url
from clipmill.settings.kafka import KafkaSettings

_JOBS_A_BATCH = 5000
_BYTES_A_BATCH = 4 << 20
_CLIPS_A_KEY = 32
_KEY_BYTES = 32


class Submission(BaseModel):
    """How much of one list of jobs has gone to one topic."""

    schema_version: Literal[1] = 1
    digest: str
    """Of the jobs in order, so it follows neither the file's name nor its form."""
    topic_id: str
    """Tells the jobs topic from a deleted one of the same name."""
    manifests: list[str]
    """Each name under which these jobs were given."""
    total: int
    position: int
    """How many of the jobs have been dealt with."""
    only_new: bool
    at: datetime

    @property
    def finished(self) -> bool:
        return self.position >= self.total


def submissions_topic(settings: KafkaSettings) -> str:
    return f"{settings.jobs_topic}.submissions"


def create_submissions_topic(settings: KafkaSettings) -> None:
    create_compacted_topic(settings, submissions_topic(settings))


def jobs_topic_id(settings: KafkaSettings) -> str:
    """Empty on brokers older than Kafka 2.8."""
    with admin_client(settings, f"describe the topic {settings.jobs_topic}") as admin:
        return str(admin.describe_topics([settings.jobs_topic])[0].get("topic_id") or "")


def read_submissions(settings: KafkaSettings, topic_id: str) -> dict[str, Submission]:
    """The latest state of each submission to this very topic, by digest. The last to have moved comes last."""
    found: dict[str, Submission] = {}
    try:
        for record in read_topic(settings, submissions_topic(settings)):
            try:
                submission = Submission.model_validate_json(record.value or b"")
            except ValidationError as error:
                raise ConfigError(f"cannot read {record.source} ({explain(error)}); upgrade clipmill") from None
            if submission.topic_id == topic_id:
                found.pop(submission.digest, None)
                found[submission.digest] = submission
    except MissingTopic:
        pass
    return found


def publish_batch(publisher: Publisher, jobs: list[Message], progress: Submission, settings: KafkaSettings) -> None:
    marker = Message(submissions_topic(settings), progress.digest.encode(), progress.model_dump_json().encode())
    if settings.delivery == "exactly-once":
        publisher.publish([*jobs, marker])
    else:
        publisher.publish(jobs)
        publisher.publish([marker])


def record_size(value: bytes, headers: Sequence[tuple[str, bytes]] = ()) -> int:
    """What a job counts against its topic's `max.message.bytes`, at most."""
    return Message("", bytes(_KEY_BYTES), value, headers).size


def job_batches(
    jobs: Iterable[tuple[str, bytes]], topic: str, headers: Sequence[tuple[str, bytes]] = ()
) -> Iterator[list[Message]]:
    """Messages from each job's URL and value.

    Clips of one video share a key, so that one worker opens and indexes it once for them all. The key changes
    every so many clips, so that a video with thousands of them does not fall to one worker.
    """
    batch: list[Message] = []
    clips: Counter[str] = Counter()
    size, salt = 0, b""
    for url, value in jobs:
        if not batch:
            salt = hashlib.sha256(value).digest()  # the counts start anew with each batch, and so must the keys
        video = hashlib.sha256(salt + redact_url(url).encode()).hexdigest()[:16]
        batch.append(Message(topic, f"{video}-{clips[video] // _CLIPS_A_KEY}".encode(), value, headers))
        clips[video] += 1
        size += len(value)
        if len(batch) == _JOBS_A_BATCH or size >= _BYTES_A_BATCH:
            yield batch
            batch, clips, size = [], Counter(), 0
    if batch:
        yield batch
