"""With batches.py, every use of the internals of kafka-python 3.0.12. Check each before allowing another version."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

from kafka import KafkaProducer, errors
from kafka.consumer.fetcher import Fetcher
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.net.compat import KafkaNetClient
from kafka.record.default_records import DefaultRecordBatch

LOGIN_ERRORS = (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError)
FIRST_TRY_SECONDS = 3

_read_record = DefaultRecordBatch._read_msg
_holds_abort_marker = Fetcher.PartitionRecords._contains_abort_marker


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


def _is_news(entry: logging.LogRecord) -> bool:
    """Waiting for a dead worker's transaction to abort is logged as an unknown error, ten times a second."""
    return not any(isinstance(argument, errors.UnstableOffsetCommitError) for argument in entry.args or ())


def patch() -> None:
    """Mend the client where it cannot get past a record that a broker may well hold, or raises a false alarm."""
    logging.getLogger("kafka.coordinator.consumer").addFilter(_is_news)
    DefaultRecordBatch._read_msg = _read_record_with_any_header_name
    Fetcher.PartitionRecords._contains_abort_marker = _holds_abort_marker_unless_empty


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
