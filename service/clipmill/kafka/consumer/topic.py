"""The partitions of one topic of jobs that this worker owns: adopting them, reading ahead, and facing gaps."""

import time
from collections.abc import Callable

import structlog

from clipmill.errors import ConfigError
from clipmill.kafka.client.connection import BrokerError
from clipmill.kafka.client.member import Member
from clipmill.kafka.client.partitions import OutOfRange, PartitionReader, PollFailed
from clipmill.kafka.client.topics import Topic
from clipmill.kafka.consumer.expiry import ExpiredCommits
from clipmill.kafka.consumer.ledger import disowns
from clipmill.kafka.consumer.partition import PartitionState, Priority
from clipmill.kafka.outages import Gap
from clipmill.settings.kafka import KafkaSettings

PAUSE_SECONDS = 0.5
_LAG_SECONDS = 10

log = structlog.get_logger()


class TopicConsumer:
    def __init__(
        self, settings: KafkaSettings, topic: Topic, reader: PartitionReader, on_gap: Callable[[Gap], None]
    ) -> None:
        self.reader = reader
        self.partitions: dict[int, PartitionState] = {}
        self._settings = settings
        self._topic = topic
        ranks = {settings.urgent_topic: Priority.URGENT, settings.deferred_topic: Priority.DEFERRED}
        self.priority = ranks.get(topic.name, Priority.NORMAL)
        self._on_gap = on_gap
        self._log_ends: dict[int, int] = {}
        self._log_ends_at = float("-inf")

    def poll(self, seconds: float) -> bool:
        """Read ahead, and return whether that worked. Raises a ClipmillError if the worker cannot go on."""
        self.reader.fetch_only({number for number, state in self.partitions.items() if state.wants_records})
        try:
            records = self.reader.poll(seconds)
        except PollFailed as failure:
            log.warning("a poll failed", topic=self.reader.topic, error=str(failure))
            self.seek_again()
            if isinstance(failure, OutOfRange):
                self._face_gap(failure)
            time.sleep(PAUSE_SECONDS)
            return False
        for number, state in self.partitions.items():
            state.receive(records.get(number, ()), self.reader.position(number))
        return True

    def seek_again(self) -> None:
        for number, state in self.partitions.items():
            self.reader.seek(number, state.position)

    def adopt(self, numbers: set[int], member: Member, expired: ExpiredCommits) -> None:
        """Take up those that are new, from the group's commits. Raises BrokerError."""
        topic = self.reader.topic
        for number in sorted(numbers - {*self.partitions}):
            committed = member.committed((topic, number))
            commit = committed or expired.of(self._topic, number)
            if commit is not committed:
                log.warning("Kafka has expired a commit; going on from its checkpoint", topic=topic, partition=number)
            if commit is not None and disowns(commit):
                log.warning("ignoring metadata that is not this commit's ledger", partition=number, **commit._asdict())
            start = self.reader.log_start(number) if commit is None else 0
            if start:
                self._report_gap(number, 0, start, "were deleted before this group first read them")
            state = PartitionState(number, commit, start, topic, self.priority, self._topic.id)
            self.partitions[number], state.committed = state, committed
            self.reader.seek(number, state.position)
            self._log_ends_at = float("-inf")
            note = log.info if self.priority is Priority.NORMAL else log.debug
            note(
                "partition adopted",
                topic=topic,
                partition=number,
                offset=state.position,
                pending=len(state.ledger.pending),
            )
        if self.partitions and time.monotonic() - self._log_ends_at > _LAG_SECONDS:
            self._log_ends_at = time.monotonic()
            self._log_ends = self.reader.log_ends(self.partitions)

    @property
    def unread(self) -> int:
        """Offsets that have not been started, a few seconds old."""
        return sum(max(0, self._log_ends.get(n, 0) - state.ledger.end) for n, state in self.partitions.items())

    @property
    def awaits_records(self) -> bool:
        """Whether a partition has records that are known of, and none in hand."""
        return any(not s.unstarted and s.position < self._log_ends.get(n, 0) for n, s in self.partitions.items())

    def _face_gap(self, gap: OutOfRange) -> None:
        try:
            start = self.reader.log_start(gap.partition)
        except BrokerError:
            return  # The next fetch finds the gap again.
        where = f"partition {gap.partition} of {self.reader.topic}"
        if gap.offset >= start:
            raise ConfigError(
                f"the group is at offset {gap.offset} of {where}, past its end; reset the group's offsets"
            )
        if not self._settings.accept_lost_jobs:
            raise ConfigError(
                f"offsets {gap.offset} to {start - 1} of {where} were deleted before all their jobs were done. "
                "Raise the topic's retention, set kafka.accept_lost_jobs=true to go on without them, "
                "and find them with `clipmill reconcile`"
            )
        self._report_gap(gap.partition, gap.offset, start, "were deleted before all their jobs were done")
        self.partitions[gap.partition].receive((), start)
        self.reader.seek(gap.partition, start)

    def _report_gap(self, partition: int, start: int, stop: int, what: str) -> None:
        where = f"offsets {start} to {stop - 1} of partition {partition} of {self.reader.topic}"
        log.error("jobs were lost", error=f"{where} {what}; find them with `clipmill reconcile`")
        self._on_gap(Gap(topic=self.reader.topic, partition=partition, start=start, stop=stop))
