"""Every use of the internals of kafka-python 3.0.12. Check each before allowing another version."""

import itertools
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar

from kafka import KafkaProducer, errors
from kafka.consumer.fetcher import Fetcher
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.net.compat import KafkaNetClient
from kafka.protocol.api_header import ResponseClassRegistry
from kafka.protocol.consumer import FetchRequest
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatch
from kafka.record.util import encode_varint

from clipmill.kafka.client.records import Record

LOGIN_ERRORS = (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError)
FIRST_TRY_SECONDS = 3

_MOST_BYTES = 4 << 20
_USUAL_RECORD_BYTES = 2048
_READ_COMMITTED = 1

_read_record = DefaultRecordBatch._read_msg
_holds_abort_marker = Fetcher.PartitionRecords._contains_abort_marker
_register_response = ResponseClassRegistry.register_response_class


class _LenientBytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _LenientBytes(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def _read_record_with_any_header_name(batch: Any) -> Any:
    """A header name that is not UTF-8 raises, with no word of which record it was, and the next poll never returns."""
    try:
        return _read_record(batch)
    except UnicodeDecodeError:
        batch._buffer = _LenientBytes(batch._buffer)
        return _read_record(batch)


def _holds_abort_marker_unless_empty(records: Any, batch: Any) -> bool:
    """Compaction leaves a producer's last transaction marker as an empty batch, which raises."""
    return bool(batch.records_count and _holds_abort_marker(records, batch))


def _register_unless_of_one_version(response: Any) -> None:
    """A version's class is made on first use, and takes its reply's place in a registry of weak references.

    If two threads make it at once, the registered one may be collected, and no such reply can be read again.
    """
    if getattr(response, "_class_version", None) is None:
        _register_response(response)


def _is_news(entry: logging.LogRecord) -> bool:
    """Waiting for a dead worker's transaction to abort is logged as an unknown error, ten times a second."""
    return not any(isinstance(argument, errors.UnstableOffsetCommitError) for argument in entry.args or ())


def patch() -> None:
    """Mend the client where it cannot read what a broker may well send, or raises a false alarm."""
    logging.getLogger("kafka.coordinator.consumer").addFilter(_is_news)
    DefaultRecordBatch._read_msg = _read_record_with_any_header_name
    Fetcher.PartitionRecords._contains_abort_marker = _holds_abort_marker_unless_empty
    ResponseClassRegistry.register_response_class = _register_unless_of_one_version


class _BootstrapOrder:
    """The client draws a bootstrap server at random and gives it all the time there is, even if it never answers."""

    # A command makes many clients, and only the first should wait for a silent server.
    _failures: ClassVar = Counter[tuple[str, int]]()

    def __init__(self, manager: Any) -> None:
        self._servers = {server.node_id: server for server in manager.cluster.bootstrap_brokers()}
        self._untried = set(self._servers)
        self._get_connection = manager.get_connection
        manager.cluster.bootstrap_brokers = self._most_promising
        manager.get_connection = self._connection

    def _address(self, node_id: str) -> tuple[str, int]:
        return self._servers[node_id].host, self._servers[node_id].port

    def _most_promising(self) -> list[Any]:
        failures = {node: self._failures[self._address(node)] for node in self._untried or self._servers}
        return [self._servers[node] for node, count in failures.items() if count == min(failures.values())]

    def _connection(self, node_id: Any, timeout_ms: float | None = None, **options: Any) -> Any:
        if node_id not in self._servers:
            return self._get_connection(node_id, timeout_ms, **options)
        if node_id in self._untried and len(self._servers) > 1:
            timeout_ms = FIRST_TRY_SECONDS * 1000
        self._untried.discard(node_id)
        connection = self._get_connection(node_id, timeout_ms, **options)
        connection.init_future.add_errback(lambda _: self._failures.update([self._address(node_id)]))
        return connection


class WatchedNetwork(KafkaNetClient):  # type: ignore[misc]
    """The client only logs why it cannot connect, and retries even a refused login until its time is up."""

    def __init__(self, **config: Any) -> None:
        super().__init__(**config)
        self.last_failure: Exception | None = None
        _BootstrapOrder(self._manager)
        self._get_connection = self._manager.get_connection
        self._manager.get_connection = self._watched_connection

    def _watched_connection(self, *arguments: Any, **options: Any) -> Any:
        if isinstance(self.last_failure, LOGIN_ERRORS):
            raise self.last_failure
        connection = self._get_connection(*arguments, **options)
        connection.init_future.add_errback(self._note_failure, connection)
        return connection

    def _note_failure(self, connection: Any, error: Exception) -> None:
        # Over TLS, the client loses a refusal that arrives together with the end of the connection.
        logging_in = connection.sasl_enabled and connection.broker_version_data is not None
        if logging_in and isinstance(error, errors.KafkaConnectionError):
            error = errors.SaslAuthenticationFailedError("the broker closed the connection")
        self.last_failure = error

    def stop_watching(self) -> None:
        self._manager.get_connection = self._get_connection


class Producer(KafkaProducer):  # type: ignore[misc]
    """The client's own transactional calls, and its `close`, wait for ever on a dead broker."""

    def add_offsets(self, offsets: Mapping[Any, Any], membership: Any, seconds: float) -> None:
        self._wait(self._transaction_manager.send_offsets_to_transaction(offsets, membership), seconds)

    def commit(self, seconds: float) -> None:
        self._wait(self._transaction_manager.begin_commit(), seconds)

    def _wait(self, request: Any, seconds: float) -> None:
        self._sender.wakeup()
        if not request.wait(timeout_ms=seconds * 1000):
            raise errors.KafkaTimeoutError(f"no answer in {seconds:.0f} s")

    @property
    def last_error(self) -> Exception | None:
        """What later calls only quote."""
        return self._transaction_manager and self._transaction_manager.last_error  # type: ignore[no-any-return]

    def abandon(self) -> None:
        self._closed = True
        self._unregister_cleanup()
        self._sender.force_close()


class Assignor(CooperativeStickyAssignor):  # type: ignore[misc]
    """The client calls its assignor around every join, but skips its rebalance listener when it is evicted."""

    def __init__(self, joining: Callable[[], Collection[Any]], joined: Callable[[], None]) -> None:
        super().__init__()
        self._joining = joining
        self._joined = joined

    def metadata(self, topics: Any) -> Any:
        # Left alone, an evicted member claims its old partitions, and may get them while their owner still commits.
        self.member_assignment = list(self._joining())
        return super().metadata(topics)

    def on_assignment(self, assignment: Any, generation: int) -> None:
        self._joined()


def knows_coordinator(consumer: Any) -> bool:
    return not consumer._coordinator.coordinator_unknown()


def request_rejoin(consumer: Any) -> None:
    consumer._coordinator.request_rejoin()


def forget_offset_fetches(consumer: Any) -> None:
    consumer._coordinator._offset_fetch_futures.clear()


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


def fetch_batches(admin: Any, leader: int, place: Any, offsets: range) -> Iterator[Batch]:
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
        return await admin._manager.send(request, node_id=leader)

    fetched = admin._manager.run(send).responses[0].partitions[0]
    if fetched.error_code:
        raise errors.for_code(fetched.error_code)(str(place))
    return _batches(place, fetched, offsets)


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
