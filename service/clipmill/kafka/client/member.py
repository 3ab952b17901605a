"""This worker's place in the consumer group. It hides what kafka-python 3.0.12 gets wrong about membership."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from kafka import OffsetAndMetadata, TopicPartition, errors
from kafka.structs import MemberState

from clipmill.errors import ClipmillError, ConfigError
from clipmill.kafka.client import internals
from clipmill.kafka.client.connection import broker_errors, new_consumer
from clipmill.kafka.client.partitions import FETCH_SIZES, REQUEST_MS, PartitionReader
from clipmill.kafka.client.records import Commit, Record
from clipmill.settings.kafka import KafkaSettings

_POLL_SECONDS = 0.1
_JOIN_POLL_SECONDS = 0.5

Partition = int | tuple[str, int]
_P = TypeVar("_P", bound=Partition)


class Member(PartitionReader):
    """For one thread at a time. `on_lost` and `on_revoked` are called during `poll`, with partition numbers.

    During `on_revoked` nobody else has the partitions yet, so a last commit is safe. Lost ones may have an owner.
    Commits name a partition of the jobs topic by its number, and any other by topic and number.
    """

    def __init__(
        self, settings: KafkaSettings, on_lost: Callable[[set[int]], None], on_revoked: Callable[[set[int]], None]
    ) -> None:
        self._settings = settings
        self._on_lost = on_lost
        self._on_revoked = on_revoked
        self._member_id = ""
        self._polling_thread = threading.current_thread()
        self.partitions: set[int] = set()
        consumer = new_consumer(
            settings,
            group_id=settings.group_id,
            partition_assignment_strategy=[internals.Assignor(self._joining, self._joined)],
            session_timeout_ms=settings.session_timeout_ms,
            heartbeat_interval_ms=min(3000, settings.session_timeout_ms // 6),
            max_poll_interval_ms=settings.max_poll_interval_ms,
            # This is how soon added partitions are noticed.
            metadata_max_age_ms=settings.session_timeout_ms,
            fetch_max_wait_ms=200,
            **FETCH_SIZES,
        )
        super().__init__(settings.jobs_topic, consumer)
        self._consumer.subscribe([settings.jobs_topic])
        # Fetch the topic's metadata. A leader that joins without it assigns nothing, and has to rebalance again.
        with suppress(ClipmillError):
            self.log_start(0)

    def _any_place(self, partition: Partition) -> Any:
        return self._place(partition) if isinstance(partition, int) else TopicPartition(*partition)

    def _assigned(self) -> set[int]:
        return {place.partition for place in self._consumer.assignment()}

    def _joining(self) -> list[Any]:
        evicted = self._consumer.group_metadata().member_id != self._member_id
        lost = self.partitions if evicted else self.partitions - self._assigned()
        self.partitions = self.partitions - lost
        if lost:
            self._on_lost(lost)
        return [self._place(partition) for partition in self.partitions]

    def _joined(self) -> None:
        self._member_id = self._consumer.group_metadata().member_id
        before, self.partitions = self.partitions, self._assigned()
        for partition in self.partitions - before:
            self.park(partition)
        if before - self.partitions:
            self._on_revoked(before - self.partitions)

    def membership(self) -> Any | None:
        """What the broker fences commits by, or None while there is none. Generation -1 would switch fencing off."""
        snapshot = self._consumer.group_metadata()
        stable = snapshot.state == MemberState.STABLE and snapshot.generation_id > 0
        return snapshot if stable and snapshot.member_id == self._member_id else None

    @property
    def reachable(self) -> bool:
        return internals.knows_coordinator(self._consumer)

    def poll(self, seconds: float = _POLL_SECONDS) -> dict[int, list[Record]]:
        """Without a membership, call this back to back: the client throws away a join that ends between polls."""
        self._polling_thread = threading.current_thread()
        joining = self.membership() is None
        if joining:
            # A join that added partitions set off is forgotten if it outlasts its poll.
            internals.request_rejoin(self._consumer)
        with broker_errors(f"read {self._settings.jobs_topic} in the group {self._settings.group_id}"):
            try:
                return self._poll(_JOIN_POLL_SECONDS if joining else seconds)
            except errors.InvalidSessionTimeoutError:
                raise ConfigError(
                    f"the broker refuses kafka.session_timeout_ms={self._settings.session_timeout_ms}; choose a value "
                    "between its group.min.session.timeout.ms and group.max.session.timeout.ms"
                ) from None

    def committed(self, partition: Partition) -> Commit | None:
        """The group's commit. While a transaction that holds one is open, this raises BrokerError."""
        # The client would answer from a request that timed out earlier, however long ago.
        internals.forget_offset_fetches(self._consumer)
        with broker_errors(f"read the commit of partition {partition}"):
            found = self._consumer.committed(self._any_place(partition), metadata=True, timeout_ms=REQUEST_MS)
        return None if found is None else Commit(found.offset, found.metadata or "")

    def offsets(self, commits: Mapping[_P, Commit]) -> dict[Any, Any]:
        """Commits, in the client's terms."""
        return {self._any_place(partition): OffsetAndMetadata(*commit) for partition, commit in commits.items()}

    def commit(self, commits: Mapping[_P, Commit]) -> None:
        """Commit outside any transaction."""
        with broker_errors("commit"):
            if threading.current_thread() is self._polling_thread:
                self._consumer.commit(self.offsets(commits), timeout_ms=REQUEST_MS)
            else:
                # `on_revoked` runs on the client's I/O thread, which cannot wait for itself.
                self._consumer.commit_async(self.offsets(commits))
