"""This worker's place in the consumer group. It hides what kafka-python 3.0.12 gets wrong about membership."""

import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition, errors
from kafka.structs import MemberState

from clipmill.errors import ClipmillError, ConfigError
from clipmill.kafka.client import internals
from clipmill.kafka.client.connection import broker_errors, new_consumer, poll_records
from clipmill.kafka.client.records import Commit, Record
from clipmill.settings.kafka import KafkaSettings

_POLL_SECONDS = 0.1
_JOIN_POLL_SECONDS = 0.5
_REQUEST_MS = 3000


class PollFailed(ClipmillError):
    """The next poll may work. This one may have moved positions past records that it never returned."""


class OutOfRange(PollFailed):
    def __init__(self, partition: int, offset: int) -> None:
        super().__init__(f"partition {partition} has no offset {offset}")
        self.partition = partition
        self.offset = offset


class Member:
    """For one thread at a time. `on_lost` and `on_revoked` are called during `poll`, with partition numbers.

    During `on_revoked` nobody else has the partitions yet, so a last commit is safe. Lost ones may have an owner.
    A partition stays paused, at no meaningful position, until `seek` and `fetch_only` say otherwise.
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
        self._consumer = new_consumer(
            settings,
            group_id=settings.group_id,
            partition_assignment_strategy=[internals.Assignor(self._joining, self._joined)],
            session_timeout_ms=settings.session_timeout_ms,
            heartbeat_interval_ms=min(3000, settings.session_timeout_ms // 6),
            max_poll_interval_ms=settings.max_poll_interval_ms,
            # This is how soon added partitions are noticed.
            metadata_max_age_ms=settings.session_timeout_ms,
            max_partition_fetch_bytes=128 << 10,
            fetch_max_bytes=4 << 20,
            fetch_max_wait_ms=200,
        )
        self._consumer.subscribe([settings.jobs_topic])
        # Fetch the topic's metadata. A leader that joins without it assigns nothing, and has to rebalance again.
        with suppress(ClipmillError):
            self.log_start(0)

    def _place(self, partition: int) -> Any:
        return TopicPartition(self._settings.jobs_topic, partition)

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
            self._consumer.pause(self._place(partition))
            self.seek(partition, 0)  # Without a position, every poll would wait to look one up.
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

    def poll(self) -> dict[int, list[Record]]:
        """Without a membership, call this back to back: the client throws away a join that ends between polls."""
        self._polling_thread = threading.current_thread()
        joining = self.membership() is None
        if joining:
            # A join that added partitions set off is forgotten if it outlasts its poll.
            internals.request_rejoin(self._consumer)
        with broker_errors(f"read {self._settings.jobs_topic} in the group {self._settings.group_id}"):
            try:
                return poll_records(self._consumer, _JOIN_POLL_SECONDS if joining else _POLL_SECONDS)
            except errors.OffsetOutOfRangeError as error:
                [(place, offset)] = error.args[0].items()
                raise OutOfRange(place.partition, offset) from None
            except errors.InvalidSessionTimeoutError:
                raise ConfigError(
                    f"the broker refuses kafka.session_timeout_ms={self._settings.session_timeout_ms}; choose a value "
                    "between its group.min.session.timeout.ms and group.max.session.timeout.ms"
                ) from None
            except (errors.RetriableError, errors.UnknownBrokerIdError, errors.UnknownError) as error:
                raise PollFailed(str(error)) from error

    def position(self, partition: int) -> int:
        return int(self._consumer.position(self._place(partition), timeout_ms=0))

    def seek(self, partition: int, offset: int) -> None:
        self._consumer.seek(self._place(partition), offset)

    def fetch_only(self, partitions: Collection[int]) -> None:
        for place in self._consumer.assignment():
            (self._consumer.resume if place.partition in partitions else self._consumer.pause)(place)

    def committed(self, partition: int) -> Commit | None:
        """The group's commit. While a transaction that holds one is open, this raises BrokerError."""
        # The client would answer from a request that timed out earlier, however long ago.
        internals.forget_offset_fetches(self._consumer)
        with broker_errors(f"read the commit of partition {partition}"):
            found = self._consumer.committed(self._place(partition), metadata=True, timeout_ms=_REQUEST_MS)
        return None if found is None else Commit(found.offset, found.metadata or "")

    def log_start(self, partition: int) -> int:
        with broker_errors(f"find the start of partition {partition}"):
            [start] = self._consumer.beginning_offsets([self._place(partition)], _REQUEST_MS).values()
        return int(start)

    def log_ends(self) -> dict[int, int]:
        with broker_errors("find the ends of the partitions"):
            ends = self._consumer.end_offsets([self._place(partition) for partition in self.partitions], _REQUEST_MS)
        return {place.partition: end for place, end in ends.items()}

    def offsets(self, commits: Mapping[int, Commit]) -> dict[Any, Any]:
        """Commits, in the client's terms."""
        return {self._place(partition): OffsetAndMetadata(*commit) for partition, commit in commits.items()}

    def commit(self, commits: Mapping[int, Commit]) -> None:
        """Commit outside any transaction."""
        with broker_errors("commit"):
            if threading.current_thread() is self._polling_thread:
                self._consumer.commit(self.offsets(commits), timeout_ms=_REQUEST_MS)
            else:
                # `on_revoked` runs on the client's I/O thread, which cannot wait for itself.
                self._consumer.commit_async(self.offsets(commits))

    def leave(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=_REQUEST_MS)
