"""What workers tell `status`, on a compacted topic: what they wait for, and which jobs retention has taken."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel, ValidationError

from clipmill.errors import ConfigError
from clipmill.kafka.client.reader import read_topic
from clipmill.kafka.client.records import Message, Record
from clipmill.kafka.client.topics import notices_topic
from clipmill.settings.kafka import KafkaSettings

MOST_OUTAGES = 20
REPEAT_SECONDS = 30
"""A worker repeats its outages this often, so that those of a dead worker are forgotten."""


class Gap(BaseModel):
    """Offsets that were deleted before the group had finished them. Transaction markers count."""

    topic: str
    partition: int
    start: int
    stop: int


class Notice(BaseModel):
    schema_version: Literal[1] = 1
    group_id: str
    outages: Mapping[str, str] = {}
    gap: Gap | None = None

    def message(self, settings: KafkaSettings, worker: str) -> Message:
        key = f"{self.group_id}:{self.gap.topic}:{self.gap.partition}:{self.gap.start}" if self.gap else worker
        return Message(notices_topic(settings), key.encode(), self.model_dump_json().encode())


def read_outages(settings: KafkaSettings) -> dict[str, str]:
    """What the group's workers are waiting for now, each with the reason."""
    oldest_ms = 1000 * (time.time() - 3 * REPEAT_SECONDS)
    fresh = (notice for record, notice in _notices(settings) if record.timestamp_ms >= oldest_ms)
    return {name: reason for notice in fresh for name, reason in notice.outages.items()}


def read_gaps(settings: KafkaSettings) -> list[Gap]:
    return [notice.gap for _, notice in _notices(settings) if notice.gap]


def _notices(settings: KafkaSettings) -> Iterator[tuple[Record, Notice]]:
    """The latest of each key. There are none if the topic is missing or denied."""
    latest: dict[bytes | None, Record] = {}
    with suppress(ConfigError):
        latest = {record.key: record for record in read_topic(settings, notices_topic(settings))}
    for record in latest.values():
        with suppress(ValidationError):
            if (notice := Notice.model_validate_json(record.value or b"")).group_id == settings.group_id:
                yield record, notice
