"""Fetch a topic's batches whole, and learn what they hold without unpacking their records.

Like `internals`, this uses the insides of kafka-python 3.0.12.
"""
# ruff: noqa: SLF001, TID251

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from kafka import TopicPartition, errors
from kafka.protocol.consumer import FetchRequest
from kafka.record import MemoryRecords
from kafka.record.util import encode_varint

from clipmill.kafka.client.connection import admin_client
from clipmill.kafka.client.records import Record
from clipmill.settings.kafka import KafkaSettings

_MOST_BYTES = 4 << 20
_USUAL_RECORD_BYTES = 2048
_READ_COMMITTED = 1


class Batch:
    """Records that a producer sent together. A transaction's marker, or an aborted batch, holds none."""

    def __init__(self, place: Any, raw: Any, wanted: range, *, committed: bool) -> None:
        self._place, self._raw = place, raw
        self.offsets = range(max(raw.base_offset, wanted.start), min(raw.next_offset, wanted.stop))
        self.empty = not (committed and raw.records_count and self.offsets)
        self.whole = not self.empty and raw.records_count == len(self.offsets) == raw.next_offset - raw.base_offset
        """Whether each offset has a record, and none is left out. Compaction thins batches."""

    @cached_property
    def first(self) -> Record:
        return self._record(next(iter(self._raw)))

    def records(self) -> Iterator[Record]:
        """They can be read once."""
        if not self.empty:
            every = itertools.chain([self.first], map(self._record, self._raw))
            wanted = itertools.takewhile(lambda record: record.offset < self.offsets.stop, every)
            yield from (record for record in wanted if record.offset >= self.offsets.start)

    def agrees_on(self, header: str, *, any_value: bool = False) -> bool:
        """Whether every record has the header as the first has it. This searches the bytes, which is far quicker."""
        value, wanted = dict(self.first.headers).get(header), _with_length(header.encode())
        if value is None:
            return wanted not in self._raw._buffer
        return bool(self._raw._buffer.count(wanted if any_value else wanted + _with_length(value)) == len(self.offsets))

    def _record(self, raw: Any) -> Record:
        return Record(
            self._place.topic, self._place.partition, raw.offset, raw.timestamp, raw.key, raw.value, raw.headers
        )


def _with_length(field: bytes) -> bytes:
    length = bytearray()
    encode_varint(len(field), length.append)
    return bytes(length) + field


class BatchReader:
    def __init__(self, admin: Any, topic: str) -> None:
        [described] = admin.describe_topics([topic])
        self._admin, self._topic = admin, topic
        self._leaders = {each["partition_index"]: each["leader_id"] for each in described["partitions"]}

    def read(self, partition: int, offsets: range) -> Iterator[Batch]:
        """It stops short of a transaction that is still open."""
        place = TopicPartition(self._topic, partition)
        while unread := offsets:
            for batch in _batches(place, self._fetch(place, unread), unread):
                offsets = range(batch.offsets.stop, unread.stop)
                yield batch
            if offsets == unread:
                return

    def _fetch(self, place: Any, offsets: range) -> Any:
        """The client has no public way to fetch whole batches. A broker sends the first, however large."""
        size = min(_MOST_BYTES, len(offsets) * _USUAL_RECORD_BYTES)
        wanted = FetchRequest.FetchTopic.FetchPartition(
            partition=place.partition, fetch_offset=offsets.start, partition_max_bytes=size
        )
        request = FetchRequest(
            max_wait_ms=0,
            min_bytes=0,
            max_bytes=size,
            isolation_level=_READ_COMMITTED,
            topics=[FetchRequest.FetchTopic(topic=place.topic, partitions=[wanted])],
            min_version=4,
            max_version=12,  # Later ones name topics by id.
        )

        async def send() -> Any:
            return await self._admin._manager.send(request, node_id=self._leaders[place.partition])

        fetched = self._admin._manager.run(send).responses[0].partitions[0]
        if fetched.error_code:
            raise errors.for_code(fetched.error_code)(str(place))
        return fetched


def _batches(place: Any, fetched: Any, wanted: range) -> Iterator[Batch]:
    aborted = sorted((txn.first_offset, txn.producer_id) for txn in fetched.aborted_transactions or [])
    aborting = set()
    batches = MemoryRecords(fetched.records or b"")
    while (raw := batches.next_batch()) is not None and raw.base_offset < wanted.stop:
        while aborted and aborted[0][0] <= raw.last_offset:
            aborting.add(aborted.pop(0)[1])
        if raw.is_control_batch:
            aborting.discard(raw.producer_id)
        void = raw.is_control_batch or (raw.is_transactional and raw.producer_id in aborting)
        yield Batch(place, raw, wanted, committed=not void)


@contextmanager
def batch_reader(settings: KafkaSettings, topic: str) -> Iterator[BatchReader]:
    with admin_client(settings, f"read the topic {topic}") as admin:
        yield BatchReader(admin, topic)
