"""Read chosen partitions of one topic, a poll at a time."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from kafka import TopicPartition, errors

from clipmill.errors import ClipmillError
from clipmill.kafka.client.connection import broker_errors, new_consumer, poll_records
from clipmill.kafka.client.records import Record
from clipmill.kafka.client.topics import Topic
from clipmill.settings.kafka import KafkaSettings

REQUEST_MS = 3000
FETCH_SIZES = {"max_partition_fetch_bytes": 128 << 10, "fetch_max_bytes": 4 << 20}


class PollFailed(ClipmillError):
    """The next poll may work. This one may have moved positions past records that it never returned."""


class OutOfRange(PollFailed):
    def __init__(self, partition: int, offset: int) -> None:
        super().__init__(f"partition {partition} has no offset {offset}")
        self.partition = partition
        self.offset = offset


class PartitionReader:
    """For one thread at a time. A partition stays paused until `seek` and `fetch_only` say otherwise."""

    def __init__(self, topic: str, consumer: Any) -> None:
        self.topic = topic
        self._consumer = consumer

    def _place(self, partition: int) -> Any:
        return TopicPartition(self.topic, partition)

    def park(self, partition: int) -> None:
        self._consumer.pause(self._place(partition))
        self.seek(partition, 0)  # Without a position, every poll would wait to look one up.

    def poll(self, seconds: float = 0) -> dict[int, list[Record]]:
        with broker_errors(f"read {self.topic}"):
            return self._poll(seconds)

    def _poll(self, seconds: float) -> dict[int, list[Record]]:
        try:
            return poll_records(self._consumer, seconds)
        except errors.OffsetOutOfRangeError as error:
            [(place, offset)] = error.args[0].items()
            raise OutOfRange(place.partition, offset) from None
        except (errors.RetriableError, errors.UnknownBrokerIdError, errors.UnknownError) as error:
            raise PollFailed(str(error)) from error

    def position(self, partition: int) -> int:
        with broker_errors(f"read {self.topic}"):
            return int(self._consumer.position(self._place(partition), timeout_ms=0))

    def seek(self, partition: int, offset: int) -> None:
        self._consumer.seek(self._place(partition), offset)

    def fetch_only(self, partitions: Collection[int]) -> None:
        for place in self._consumer.assignment():
            (self._consumer.resume if place.partition in partitions else self._consumer.pause)(place)

    def log_start(self, partition: int) -> int:
        with broker_errors(f"find the start of partition {partition}"):
            [start] = self._consumer.beginning_offsets([self._place(partition)], REQUEST_MS).values()
        return int(start)

    def log_ends(self, partitions: Collection[int]) -> dict[int, int]:
        with broker_errors("find the ends of the partitions"):
            ends = self._consumer.end_offsets([self._place(partition) for partition in partitions], REQUEST_MS)
        return {place.partition: end for place, end in ends.items()}

    def leave(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=REQUEST_MS)


def read_without_group(settings: KafkaSettings, topic: Topic) -> PartitionReader:
    """Any of the partitions that the topic has now."""
    consumer = new_consumer(settings, fetch_max_wait_ms=1000, **FETCH_SIZES)
    reader = PartitionReader(topic.name, consumer)
    consumer.assign([TopicPartition(topic.name, number) for number in range(topic.partitions)])
    for number in range(topic.partitions):
        reader.park(number)
    return reader
