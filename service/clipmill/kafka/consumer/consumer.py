"""The worker's side of Kafka: records come out as leases, and outcomes go back in, exactly once."""

import time
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass

import structlog

from clipmill.errors import ClipmillError
from clipmill.kafka.client.connection import BrokerError
from clipmill.kafka.client.member import Member
from clipmill.kafka.client.partitions import PartitionReader, read_without_group
from clipmill.kafka.client.topics import Topic, describe_topic, ensure_topics
from clipmill.kafka.consumer.cancelled import Cancellations
from clipmill.kafka.consumer.committer import Committer
from clipmill.kafka.consumer.deferral import deferral
from clipmill.kafka.consumer.expiry import ExpiredCommits
from clipmill.kafka.consumer.outcomes import EncodedOutcome, Ending
from clipmill.kafka.consumer.partition import Lease, PartitionState, Priority
from clipmill.kafka.consumer.scheduler import Scheduler, Waiting
from clipmill.kafka.consumer.topic import PAUSE_SECONDS, TopicConsumer
from clipmill.kafka.outages import Notifier
from clipmill.settings.kafka import KafkaSettings

_POLL_SECONDS = 0.1
_URGENT_PATIENCE_SECONDS = 2
_CANCELLED_A_COMMIT = 4000
_LOOK_SECONDS = 60

log = structlog.get_logger()


@dataclass(frozen=True)
class Backlog:
    broker_reachable: bool = False
    """The group's coordinator answers, and no commit is failing."""
    partitions: int = 0
    pending: int = 0
    """Records of those partitions that have been started and have no committed outcome."""
    oldest_pending_seconds: float = 0
    """How long this worker has been running the oldest of them."""
    lag: int = 0
    """Offsets of those partitions that are not finished, a few seconds old. Transaction markers count."""
    oldest_timestamp_ms: int | None = None
    """The Kafka timestamp of the oldest unfinished record that has been fetched, which retention takes first."""


class JobConsumer:
    """Its methods block for seconds at most, and are for one thread at a time. Only `finish` is for any thread.

    Making one raises BrokerError if no broker answers. From then on, an outage only delays it.

    The group shares out only the jobs topic. Whoever owns a partition of it also reads that partition of the urgent and
    deferred topics, and commits them in the same transactions. So no worker is left with only idle partitions.
    """

    def __init__(self, settings: KafkaSettings, scheduler: Scheduler) -> None:
        self._settings = settings
        self._scheduler = scheduler
        jobs = describe_topic(settings, settings.jobs_topic)
        self._cancellations = Cancellations(jobs.id)
        self._finished: deque[tuple[Lease, Ending]] = deque()
        self._readers: dict[str, tuple[Topic, PartitionReader]] = {}  # of all topics but the jobs topic
        self._topics: dict[str, TopicConsumer] = {}
        self._notifier = Notifier(settings)
        with ExitStack() as unless_joined:
            unless_joined.callback(self._close_others)
            self._look_at_topics()
            self._expired = ExpiredCommits(settings)
            self._member = Member(settings, on_lost=self._lose, on_revoked=self._hand_over)
            unless_joined.pop_all()
        self._committer = Committer(settings, self._member)
        self._jobs = TopicConsumer(settings, jobs, self._member, self._notifier.gaps.append)
        self._topics[settings.jobs_topic] = self._jobs
        self._cancelling = False

    @property
    def _partitions(self) -> list[PartitionState]:
        return [state for topic in self._topics.values() for state in topic.partitions.values()]

    def poll(self) -> None:
        """Keep our place in the group, and read ahead. Raises a ClipmillError if the worker cannot go on."""
        seconds, self._cancelling = 0 if self._cancelling else _POLL_SECONDS, False
        if not self._jobs.poll(seconds):
            return
        if self._member.membership() is not None and self._member.reachable:
            try:
                self._recover()
                self._poll_other_topics()
                self._jobs.adopt(self._member.partitions, self._member, self._expired)
            except BrokerError as error:
                log.warning("waiting for the broker", error=str(error))

    def finish(self, lease: Lease, ending: Ending) -> None:
        self._finished.append((lease, ending))

    def schedule(self, waiting: Waiting) -> None:
        """End what is cancelled, defer what has waited enough, and lease records. The next commit records all that."""
        self._collect()
        if not self._committer.ready or self._member.membership() is None:
            return
        partitions, left = self._partitions, _CANCELLED_A_COMMIT
        for state in partitions if self._cancellations.known else ():
            left -= state.end_unrun(self._cancellations.failure_of, max(left, 1))
        self._cancelling = left < _CANCELLED_A_COMMIT
        for lease in self._scheduler.to_defer(partitions, waiting, time.monotonic()):
            topic, _ = self._readers[self._settings.deferred_topic]
            if copy := deferral(lease.record, waiting.in_outage[lease], topic, self._committer.limits.fits):
                self.finish(lease, copy)
        self._collect()
        self._scheduler.schedule(partitions, waiting.among(self.leases()), now=time.time())
        # The scheduler may have reached cancelled jobs behind a live one.
        for state in partitions if self._cancellations.known else ():
            state.end_unrun(self._cancellations.failure_of, 0)

    def commit(self) -> None:
        """Publish what has finished, and record what has been leased, in one transaction."""
        self._collect()
        self._committer.commit(self._partitions)

    def leases(self) -> set[Lease]:
        """Exactly what should be running now."""
        return {lease for state in self._partitions for lease in state.leases.values() if lease.recorded}

    def take_published(self) -> list[EncodedOutcome]:
        """The outcomes that were committed since the last call."""
        published, self._committer.published = self._committer.published, []
        return published

    def report_outages(self, outages: Mapping[str, str]) -> None:
        """For `clipmill status`."""
        self._notifier.outages = outages

    def put_back_all(self) -> None:
        """Give up every lease, so that the next owner adds no strike."""
        self._put_back(self._partitions)

    @property
    def settled(self) -> bool:
        """Whether the broker knows all that we know."""
        return not self._finished and not any(state.has_news for state in self._partitions)

    def backlog(self) -> Backlog:
        states = self._partitions
        pending = sum(len(state.ledger.pending) + len(state.unsent) for state in states)
        lag = pending + sum(topic.unread for topic in self._topics.values())
        now = time.monotonic()
        oldest = min((lease.started_at for state in states for lease in state.leases.values()), default=now)
        reachable = self._member.reachable and self._committer.ready
        stamps = (record.timestamp_ms for state in states for record in state.foremost if record.timestamp_ms > 0)
        return Backlog(reachable, len(self._jobs.partitions), pending, now - oldest, lag, min(stamps, default=None))

    def close(self) -> None:
        self._committer.close()
        self._member.leave()
        self._close_others()

    def _close_others(self) -> None:
        self._notifier.closed.set()
        for _, reader in self._readers.values():
            reader.leave()

    def _look_at_topics(self) -> None:
        """A topic that has grown gets a new reader, and one that was deleted starts anew."""
        settings = self._settings
        ensure_topics(settings)
        for name in (settings.cancellations_topic, *settings.job_topics[1:]):
            topic, (known, old) = describe_topic(settings, name), self._readers.get(name, (None, None))
            if known and (known.id, known.partitions) == (topic.id, topic.partitions):
                continue
            self._readers[name] = topic, (reader := read_without_group(settings, topic))
            if old:
                old.leave()
            if name != settings.cancellations_topic:
                if not known or known.id != topic.id:
                    self._topics[name] = TopicConsumer(settings, topic, reader, self._notifier.gaps.append)
                self._topics[name].reader = reader
                self._topics[name].seek_again()
        self._looked_at = time.monotonic()

    def _poll_other_topics(self) -> None:
        if time.monotonic() - self._looked_at > _LOOK_SECONDS:
            self._look_at_topics()
        self._cancellations.poll(self._readers[self._settings.cancellations_topic][1])
        for name in self._settings.job_topics[1:]:
            self._poll_topic(self._topics[name], self._readers[name][0].partitions)

    def _poll_topic(self, topic: TopicConsumer, partitions: int) -> None:
        known = len(topic.partitions)
        topic.adopt({number for number in self._member.partitions if number < partitions}, self._member, self._expired)
        topic.poll(0)
        # Or the backlog of a new partition would fill every slot before its urgent jobs have arrived.
        deadline = time.monotonic() + _URGENT_PATIENCE_SECONDS
        while topic.priority is Priority.URGENT and len(topic.partitions) > known and topic.awaits_records:
            if not topic.poll(_POLL_SECONDS) or time.monotonic() > deadline:
                break

    def _collect(self) -> None:
        while self._finished:
            lease, ending = self._finished.popleft()
            if (topic := self._topics.get(lease.record.topic)) and (
                state := topic.partitions.get(lease.record.partition)
            ):
                state.finish(lease, ending)

    def _put_back(self, states: Collection[PartitionState]) -> None:
        self._collect()
        for state in states:
            state.leaving = True
            for lease in [*state.leases.values()]:
                state.put_back(lease)

    def _hand_over(self, partitions: set[int]) -> None:
        leaving = [state for state in self._partitions if state.partition in partitions]
        self._put_back(leaving)
        self._committer.commit(leaving)
        self._drop(partitions)
        log.info("partitions handed over", partitions=sorted(partitions))

    def _lose(self, partitions: set[int]) -> None:
        self._drop(partitions)
        log.warning("partitions lost; their next owner runs what was not committed", partitions=sorted(partitions))

    def _drop(self, partitions: set[int]) -> None:
        for topic in self._topics.values():
            for number in partitions:
                topic.partitions.pop(number, None)

    def _recover(self) -> None:
        if self._committer.ready:
            return
        try:
            if self._partitions:  # The commit may have failed for a topic that was deleted.
                self._look_at_topics()
            overtaken = self._committer.recover(self._partitions)
        except ClipmillError as error:
            # Even a denied ACL may be mended in less time than the model takes to load.
            time.sleep(PAUSE_SECONDS)
            raise BrokerError(str(error)) from error
        if overtaken:
            self._lose({state.partition for state in overtaken})
