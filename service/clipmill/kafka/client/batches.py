"""Fetch a topic's batches whole, and learn what they hold without unpacking their records."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kafka import TopicPartition

from clipmill.kafka.client.connection import admin_client
from clipmill.kafka.client.internals import Batch, fetch_batches
from clipmill.settings.kafka import KafkaSettings

__all__ = ["Batch", "BatchReader", "batch_reader"]


class BatchReader:
    def __init__(self, admin: Any, topic: str) -> None:
        [described] = admin.describe_topics([topic])
        self._admin, self._topic = admin, topic
        self._leaders = {each["partition_index"]: each["leader_id"] for each in described["partitions"]}

    def read(self, partition: int, offsets: range) -> Iterator[Batch]:
        """It stops short of a transaction that is still open."""
        place = TopicPartition(self._topic, partition)
        while unread := offsets:
            for batch in fetch_batches(self._admin, self._leaders[partition], place, unread):
                offsets = range(batch.offsets.stop, unread.stop)
                yield batch
            if offsets == unread:
                return


@contextmanager
def batch_reader(settings: KafkaSettings, topic: str) -> Iterator[BatchReader]:
    with admin_client(settings, f"read the topic {topic}") as admin:
        yield BatchReader(admin, topic)
