"""The worker's side of Kafka: records come out as claims, and outcomes go back in, exactly once."""

import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass

import structlog

from clipmill.errors import ClipmillError, ConfigError
from clipmill.kafka.client.connection import BrokerError
from clipmill.kafka.client.member import Member, OutOfRange, PollFailed
from clipmill.kafka.consumer.committer import Committer
from clipmill.kafka.consumer.ledger import disowns
from clipmill.kafka.consumer.outcomes import EncodedOutcome
from clipmill.kafka.consumer.partition import Claim, PartitionState
from clipmill.kafka.consumer.scheduler import Scheduler
from clipmill.messages import Outcome
from clipmill.settings.kafka import KafkaSettings

_LAG_SECONDS = 10
_PAUSE_SECONDS = 0.5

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
    """

    def __init__(self, settings: KafkaSettings, scheduler: Scheduler) -> None:
        self._settings = settings
        self._partitions: dict[int, PartitionState] = {}
        self._finished: deque[tuple[Claim, Outcome]] = deque()
        self._scheduler = scheduler
        self._member = Member(settings, on_lost=self._lose, on_revoked=self._hand_over)
        self._committer = Committer(settings, self._member)
        self._log_ends: dict[int, int] = {}
        self._log_ends_at = float("-inf")

    def poll(self) -> None:
        """Keep our place in the group, and read ahead. Raises a ClipmillError if the worker cannot go on."""
        self._member.fetch_only({number for number, state in self._partitions.items() if state.wants_records})
        try:
            records = self._member.poll()
        except PollFailed as failure:
            log.warning("a poll failed", error=str(failure))
            for number, state in self._partitions.items():
                self._member.seek(number, state.position)
            if isinstance(failure, OutOfRange):
                self._face_gap(failure)
            time.sleep(_PAUSE_SECONDS)
            return
        for number, state in self._partitions.items():
            state.receive(records.get(number, ()), self._member.position(number))
        if self._member.membership() is not None and self._member.reachable:
            try:
                self._recover()
                self._adopt()
                self._measure_lag()
            except BrokerError as error:
                log.warning("waiting for the broker", error=str(error))

    def finish(self, claim: Claim, outcome: Outcome) -> None:
        self._finished.append((claim, outcome))

    def schedule(self, *, waiting: int, blocked: bool) -> None:
        """Let the scheduler claim records. They run once the next commit has recorded them."""
        self._collect()
        if self._committer.ready and self._member.membership() is not None:
            self._scheduler.schedule(self._partitions.values(), waiting=waiting, blocked=blocked, now=time.monotonic())

    def commit(self) -> None:
        """Publish what has finished, and record what has been claimed, in one transaction."""
        self._collect()
        self._committer.commit(self._partitions.values())

    def claims(self) -> set[Claim]:
        """Exactly what should be running now."""
        return {claim for state in self._partitions.values() for claim in state.claims.values() if claim.recorded}

    def take_published(self) -> list[EncodedOutcome]:
        """The outcomes that were committed since the last call."""
        published, self._committer.published = self._committer.published, []
        return published

    def put_back_all(self) -> None:
        """Give up every claim, so that the next owner adds no strike."""
        self._put_back(self._partitions.values())

    @property
    def settled(self) -> bool:
        """Whether the broker knows all that we know."""
        return not self._finished and not any(state.has_news for state in self._partitions.values())

    def backlog(self) -> Backlog:
        states = self._partitions.values()
        pending = sum(len(state.ledger.pending) + len(state.unsent) for state in states)
        unread = sum(max(0, self._log_ends.get(state.partition, 0) - state.ledger.end) for state in states)
        now = time.monotonic()
        oldest = min((claim.started_at for state in states for claim in state.claims.values()), default=now)
        reachable = self._member.reachable and self._committer.ready
        stamps = (record.timestamp_ms for state in states for record in state.foremost if record.timestamp_ms > 0)
        return Backlog(reachable, len(states), pending, now - oldest, pending + unread, min(stamps, default=None))

    def close(self) -> None:
        self._committer.close()
        self._member.leave()

    def _collect(self) -> None:
        while self._finished:
            claim, outcome = self._finished.popleft()
            if state := self._partitions.get(claim.record.partition):
                state.finish(claim, outcome)

    def _put_back(self, states: Collection[PartitionState]) -> None:
        self._collect()
        for state in states:
            for claim in [*state.claims.values()]:
                state.put_back(claim)

    def _adopt(self) -> None:
        for number in sorted(self._member.partitions - {*self._partitions}):
            commit = self._member.committed(number)
            if commit is not None and disowns(commit):
                log.warning("ignoring metadata that is not this commit's ledger", partition=number, **commit._asdict())
            state = PartitionState(number, commit, self._member.log_start(number) if commit is None else 0)
            self._member.seek(number, state.position)
            self._partitions[number] = state
            log.info("partition adopted", partition=number, offset=state.position, pending=len(state.ledger.pending))

    def _hand_over(self, partitions: set[int]) -> None:
        leaving = [self._partitions[number] for number in partitions & {*self._partitions}]
        self._put_back(leaving)
        self._committer.commit(leaving)
        for state in leaving:
            del self._partitions[state.partition]
        log.info("partitions handed over", partitions=sorted(partitions))

    def _lose(self, partitions: set[int]) -> None:
        for number in partitions:
            self._partitions.pop(number, None)
        log.warning("partitions lost; their next owner runs what was not committed", partitions=sorted(partitions))

    def _recover(self) -> None:
        if self._committer.ready:
            return
        try:
            overtaken = self._committer.recover(self._partitions.values())
        except ClipmillError as error:
            # Even a denied ACL may be mended in less time than the model takes to load.
            time.sleep(_PAUSE_SECONDS)
            raise BrokerError(str(error)) from error
        if overtaken:
            self._lose({state.partition for state in overtaken})

    def _measure_lag(self) -> None:
        if self._partitions and time.monotonic() - self._log_ends_at > _LAG_SECONDS:
            self._log_ends_at = time.monotonic()
            self._log_ends = self._member.log_ends()

    def _face_gap(self, gap: OutOfRange) -> None:
        try:
            start = self._member.log_start(gap.partition)
        except BrokerError:
            return  # The next fetch finds the gap again.
        where = f"partition {gap.partition} of {self._settings.jobs_topic}"
        if gap.offset >= start:
            raise ConfigError(
                f"the group is at offset {gap.offset} of {where}, past its end; reset the group's offsets"
            )
        lost = f"offsets {gap.offset} to {start - 1} of {where} were deleted before all their jobs were done"
        if not self._settings.accept_lost_jobs:
            raise ConfigError(
                f"{lost}. Raise the topic's retention, set kafka.accept_lost_jobs=true to go on without them, "
                "and find them with `clipmill reconcile`"
            )
        log.error("jobs were lost", error=lost)
        self._partitions[gap.partition].receive((), start)
        self._member.seek(gap.partition, start)
