"""Read a topic as far as it went when the reading began."""

import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress

from kafka import TopicPartition

from clipmill.kafka.client.connection import BrokerError, broker_errors, closed_after, new_consumer, poll_records
from clipmill.kafka.client.records import Record
from clipmill.kafka.client.topics import MissingTopic, topic_offsets
from clipmill.settings.kafka import KafkaSettings

_PATIENCE_SECONDS = 90


def read_topic(
    settings: KafkaSettings, topic: str, offsets: Mapping[int, range] | None = None
) -> Generator[Record, None, None]:
    """The committed records, in order within each partition. It joins no group.

    `offsets` says what to read of which partitions; the default is `topic_offsets` at the first step.
    A transaction that is open within them is waited for, so nothing committed behind it is missed.
    """
    offsets = topic_offsets(settings, topic) if offsets is None else offsets
    unread = {number: wanted for number, wanted in offsets.items() if wanted}
    if not unread:
        return
    consumer = new_consumer(settings, fetch_max_bytes=8 << 20, fetch_max_wait_ms=100)
    with closed_after(consumer), broker_errors(f"read the topic {topic}"):
        consumer.assign([TopicPartition(topic, number) for number in unread])
        positions = {number: wanted.start for number, wanted in unread.items()}
        for number, start in positions.items():
            consumer.seek(TopicPartition(topic, number), start)
        moved_at = time.monotonic()
        while unread:
            for number, records in poll_records(consumer, 0.2).items():
                yield from (record for record in records if record.offset < offsets[number].stop)
            for number in [*unread]:
                position = consumer.position(TopicPartition(topic, number), timeout_ms=0)
                if position > positions[number]:
                    positions[number], moved_at = position, time.monotonic()
                if position >= unread[number].stop:
                    consumer.pause(TopicPartition(topic, number))
                    del unread[number]
            if time.monotonic() - moved_at > _PATIENCE_SECONDS:
                raise BrokerError(
                    f"reading {topic} has stood still for {_PATIENCE_SECONDS} s in partitions {[*unread]}: "
                    "their broker is down, or a producer holds a transaction open"
                )


def read_if_present(settings: KafkaSettings, topic: str) -> Iterator[Record]:
    """For a topic that its first writer creates."""
    with suppress(MissingTopic):
        yield from read_topic(settings, topic)
