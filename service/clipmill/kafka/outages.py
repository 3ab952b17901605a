"""What workers note on a compacted topic: what they wait for, which jobs retention took, and how far they have got."""

import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from clipmill.errors import ClipmillError
from clipmill.kafka.client.publisher import Publisher
from clipmill.kafka.client.reader import read_if_present
from clipmill.kafka.client.records import Message, Record
from clipmill.kafka.client.topics import describe_topic, notices_topic
from clipmill.settings.kafka import KafkaSettings

MOST_OUTAGES = 20
_REPEAT_SECONDS = 30
"""A worker repeats its outages this often, so that those of a dead worker are forgotten."""


class Gap(BaseModel):
    """Offsets that were deleted before the group had finished them. Transaction markers count."""

    topic: str
    partition: int
    start: int
    stop: int


class Checkpoint(BaseModel):
    """A copy of a group's commit, which Kafka never expires."""

    topic: str
    topic_id: str
    partition: int
    offset: int
    metadata: str
    exact: bool
    """If not, later commits may have followed without a checkpoint."""


class Notice(BaseModel):
    schema_version: Literal[1] = 1
    group_id: str
    outages: Mapping[str, str] = {}
    gap: Gap | None = None
    checkpoint: Checkpoint | None = Field(default=None, exclude_if=lambda checkpoint: checkpoint is None)

    def message(self, settings: KafkaSettings, worker: str = "") -> Message:
        key = f"{self.group_id}:{self.gap.topic}:{self.gap.partition}:{self.gap.start}" if self.gap else worker
        if self.checkpoint:
            key = f"{self.group_id}:{self.checkpoint.topic}:{self.checkpoint.partition}"
        return Message(notices_topic(settings), key.encode(), self.model_dump_json().encode())


class Notifier:
    """Publishes a worker's `outages` and `gaps` from a thread of its own, so that no job waits for that."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.outages: Mapping[str, str] = {}
        self.gaps: deque[Gap] = deque()
        self.closed = threading.Event()
        threading.Thread(target=self._run, args=(settings,), name="notices", daemon=True).start()

    def _run(self, settings: KafkaSettings) -> None:
        worker, group, told, told_at = uuid.uuid4().hex, settings.group_id, set[str](), 0.0
        while not self.closed.wait(1):
            outages, gaps = dict([*self.outages.items()][:MOST_OUTAGES]), [*self.gaps]
            if gaps or {*outages} != told or (outages and time.monotonic() - told_at > _REPEAT_SECONDS):
                notices = [Notice(group_id=group, outages=outages), *(Notice(group_id=group, gap=gap) for gap in gaps)]
                with suppress(ClipmillError), Publisher(settings) as publisher:  # The next turn tries again.
                    publisher.publish([notice.message(settings, worker) for notice in notices])
                    told, told_at = {*outages}, time.monotonic()
                    for _ in gaps:
                        self.gaps.popleft()


def read_outages(settings: KafkaSettings) -> dict[str, str]:
    """What the group's workers are waiting for now, each with the reason."""
    oldest_ms = 1000 * (time.time() - 3 * _REPEAT_SECONDS)
    fresh = (notice for record, notice in _notices(settings) if record.timestamp_ms >= oldest_ms)
    return {name: reason for notice in fresh for name, reason in notice.outages.items()}


def read_gaps(settings: KafkaSettings) -> list[Gap]:
    return [notice.gap for _, notice in _notices(settings) if notice.gap]


def read_checkpoints(settings: KafkaSettings) -> dict[str, dict[tuple[str, int], Checkpoint]]:
    """By group, and by topic and partition. Those of a deleted topic of the same name are left out."""
    topics = [describe_topic(settings, name) for name in settings.job_topics]
    found: dict[str, dict[tuple[str, int], Checkpoint]] = {}
    for _, notice in _notices(settings, any_group=True):
        if (each := notice.checkpoint) and any((each.topic, each.topic_id) == (its.name, its.id) for its in topics):
            found.setdefault(notice.group_id, {})[each.topic, each.partition] = each
    return found


def _notices(settings: KafkaSettings, *, any_group: bool = False) -> Iterator[tuple[Record, Notice]]:
    """The latest of each key."""
    latest = {record.key: record for record in read_if_present(settings, notices_topic(settings))}
    for record in latest.values():
        with suppress(ValidationError):
            if (notice := Notice.model_validate_json(record.value or b"")).group_id == settings.group_id or any_group:
                yield record, notice
