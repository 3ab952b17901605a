"""The copy by which a job that waits out an outage is put back, so that it blocks no partition."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from clipmill.kafka.client.records import (
    DEFERRED_FROM_HEADER,
    REPLAYS_HEADER,
    SUBMISSION_HEADER,
    VIDEO_HEADER,
    WAITING_FOR_HEADER,
    WAITING_SINCE_HEADER,
    Message,
    Record,
)
from clipmill.kafka.client.topics import Topic
from clipmill.kafka.consumer.outcomes import FollowUp


class DeferralCause(NamedTuple):
    source: str
    since: float
    """When the job first had to wait, in Unix time."""


def deferral(record: Record, outage: DeferralCause, topic: Topic, fits: Callable[[Message], bool]) -> FollowUp | None:
    """None if the topic would refuse the copy. The partition keeps its number, so that the backlog stays spread."""
    headers = [
        *record.kept_headers(REPLAYS_HEADER, SUBMISSION_HEADER, VIDEO_HEADER),
        (DEFERRED_FROM_HEADER, str(record.source).encode()),
        (WAITING_FOR_HEADER, outage.source[:300].encode(errors="backslashreplace")),
        (WAITING_SINCE_HEADER, b"%d" % outage.since),
    ]
    copy = replace(record.copy_to(topic.name, headers), partition=record.partition % topic.partitions)
    return FollowUp([copy]) if fits(copy) else None
