"""Send jobs in batches, and record how far a manifest has got.

The progress goes to a compacted topic in the transaction that carries each batch, so after any crash the two agree.
A file could not promise that, and would not follow the user to another machine.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ValidationError

from clipmill.errors import ConfigError
from clipmill.kafka.client.publisher import Publisher
from clipmill.kafka.client.reader import read_if_present
from clipmill.kafka.client.records import SUBMISSION_HEADER, Message
from clipmill.kafka.client.topics import MissingTopic, describe_topic, ensure_topics
from clipmill.redact import identity_url
from clipmill.schema.parse import explain
from clipmill.settings.kafka import KafkaSettings

_JOBS_A_BATCH = 5000
_BYTES_A_BATCH = 4 << 20
_CLIPS_A_KEY = 32
_LONGEST_NAME = 100
_OVERHEAD = Message("", bytes(32), b"", [(SUBMISSION_HEADER, bytes(4 * _LONGEST_NAME))]).size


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
    name: str | None = None
    recipe: str | None = None
    """What `--recipe` put into each job."""

    @property
    def finished(self) -> bool:
        return self.position >= self.total


def name_headers(name: str | None) -> list[tuple[str, bytes]]:
    """The headers of a submission's jobs. Raises ConfigError for a name that a person could not type again."""
    if name is None:
        return []
    if not (0 < len(name) <= _LONGEST_NAME and name.isprintable() and name == name.strip() and name[0] != "-"):
        raise ConfigError(
            f"{name[: 2 * _LONGEST_NAME]!r} cannot name a submission; give 1 to {_LONGEST_NAME} printable characters "
            "that do not start with `-`, and have no space at either end"
        )
    return [(SUBMISSION_HEADER, name.encode())]


def submissions_topic(settings: KafkaSettings) -> str:
    return f"{settings.jobs_topic}.submissions"


def create_submissions_topic(settings: KafkaSettings) -> None:
    ensure_topics(settings, submissions_topic(settings))


def readable(settings: KafkaSettings, *topics: str) -> Iterator[str]:
    """Those that exist: only a writer creates one. Raises ConfigError for a topic that an ACL hides."""
    for topic in topics:
        with suppress(MissingTopic):
            yield describe_topic(settings, topic).name


def jobs_topic_id(settings: KafkaSettings) -> str:
    return describe_topic(settings, settings.jobs_topic).id


def read_submissions(settings: KafkaSettings, topic_id: str) -> dict[str, Submission]:
    """The latest state of each submission to this very topic, by digest. The last to have moved comes last."""
    found: dict[str, Submission] = {}
    for record in read_if_present(settings, submissions_topic(settings)):
        try:
            submission = Submission.model_validate_json(record.value or b"")
        except ValidationError as error:
            raise ConfigError(f"cannot read {record.source} ({explain(error)}); upgrade clipmill") from None
        if submission.topic_id == topic_id:
            found.pop(submission.digest, None)
            found[submission.digest] = submission
    return found


def publish_batch(publisher: Publisher, jobs: list[Message], progress: Submission, settings: KafkaSettings) -> None:
    marker = Message(submissions_topic(settings), progress.digest.encode(), progress.model_dump_json().encode())
    if settings.delivery == "exactly-once":
        publisher.publish([*jobs, marker])
    else:
        publisher.publish(jobs)
        publisher.publish([marker])


def max_job_bytes(settings: KafkaSettings, topic: str) -> int:
    return min(describe_topic(settings, topic).max_message_bytes, settings.max_request_bytes)


def record_size(value: bytes) -> int:
    """What a job counts against its topic's `max.message.bytes`, at most, with the longest name."""
    return len(value) + _OVERHEAD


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
        video = hashlib.sha256(salt + identity_url(url).encode()).hexdigest()[:16]
        batch.append(Message(topic, f"{video}-{clips[video] // _CLIPS_A_KEY}".encode(), value, headers))
        clips[video] += 1
        size += len(value)
        if len(batch) == _JOBS_A_BATCH or size >= _BYTES_A_BATCH:
            yield batch
            batch, clips, size = [], Counter(), 0
    if batch:
        yield batch
