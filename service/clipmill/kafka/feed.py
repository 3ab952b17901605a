"""The worker's side of Kafka: records come out as claims, and outcomes go back in, exactly once."""

import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass

import structlog

from clipmill.errors import ClipmillError, ConfigError
from clipmill.kafka.admission import Admission
from clipmill.kafka.clients import BrokerError
from clipmill.kafka.committer import Committer
from clipmill.kafka.holding import Claim, Holding
from clipmill.kafka.ledger import disowns
from clipmill.kafka.member import Member, OutOfRange, PollFailed
from clipmill.kafka.outcomes import Sealed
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


class Feed:
    """Its methods block for seconds at most, and are for one thread at a time. Only `finish` is for any thread.

    Making one raises BrokerError if no broker answers. From then on, an outage only delays it.
    """

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._holdings: dict[int, Holding] = {}
        self._finished: deque[tuple[Claim, Outcome]] = deque()
        self._admission = Admission()
        self._member = Member(settings, on_lost=self._lose, on_revoked=self._hand_over)
        self._committer = Committer(settings, self._member)
        self._log_ends: dict[int, int] = {}
        self._log_ends_at = float("-inf")

    def poll(self) -> None:
        """Keep our place in the group, and read ahead. Raises a ClipmillError if the worker cannot go on."""
        self._member.fetch_only({number for number, holding in self._holdings.items() if holding.wants_records})
        try:
            records = self._member.poll()
        except PollFailed as failure:
            log.warning("a poll failed", error=str(failure))
            for number, holding in self._holdings.items():
                self._member.seek(number, holding.position)
            if isinstance(failure, OutOfRange):
                self._face_gap(failure)
            time.sleep(_PAUSE_SECONDS)
            return
        for number, holding in self._holdings.items():
            holding.receive(records.get(number, ()), self._member.position(number))
        if self._member.membership() is not None and self._member.reachable:
            try:
                self._recover()
                self._adopt()
                self._measure_lag()
            except BrokerError as error:
                log.warning("waiting for the broker", error=str(error))

    def finish(self, claim: Claim, outcome: Outcome) -> None:
        self._finished.append((claim, outcome))

    def commit(self, capacity: int | None = None, *, held_up: bool = False) -> None:
        """Publish what has finished, and in the same commit claim records until `capacity` are running."""
        self._collect()
        if capacity is not None and self._committer.ready and self._member.membership() is not None:
            room = max(0, capacity - sum(len(holding.claims) for holding in self._holdings.values()))
            self._admission.admit(self._holdings.values(), room, held_up=held_up, now=time.monotonic())
        self._committer.commit(self._holdings.values())

    def claims(self) -> set[Claim]:
        """Exactly what should be running now."""
        return {claim for holding in self._holdings.values() for claim in holding.claims.values() if claim.recorded}

    def take_published(self) -> list[Sealed]:
        """The outcomes that were committed since the last call."""
        published, self._committer.published = self._committer.published, []
        return published

    def put_back_all(self) -> None:
        """Give up every claim, so that the next owner adds no strike."""
        self._put_back(self._holdings.values())

    @property
    def settled(self) -> bool:
        """Whether the broker knows all that we know."""
        return not self._finished and not any(holding.has_news for holding in self._holdings.values())

    def backlog(self) -> Backlog:
        holdings = self._holdings.values()
        pending = sum(len(holding.ledger.pending) + len(holding.unsent) for holding in holdings)
        unread = sum(max(0, self._log_ends.get(holding.partition, 0) - holding.ledger.end) for holding in holdings)
        now = time.monotonic()
        oldest = min((claim.started_at for holding in holdings for claim in holding.claims.values()), default=now)
        reachable = self._member.reachable and self._committer.ready
        stamps = (record.timestamp_ms for holding in holdings for record in holding.foremost if record.timestamp_ms > 0)
        return Backlog(reachable, len(holdings), pending, now - oldest, pending + unread, min(stamps, default=None))

    def close(self) -> None:
        self._committer.close()
        self._member.leave()

    def _collect(self) -> None:
        while self._finished:
            claim, outcome = self._finished.popleft()
            if holding := self._holdings.get(claim.record.partition):
                holding.finish(claim, outcome)

    def _put_back(self, holdings: Collection[Holding]) -> None:
        self._collect()
        for holding in holdings:
            for claim in [*holding.claims.values()]:
                holding.put_back(claim)

    def _adopt(self) -> None:
        for number in sorted(self._member.partitions - {*self._holdings}):
            commit = self._member.committed(number)
            if commit is not None and disowns(commit):
                log.warning("ignoring metadata that is not this commit's ledger", partition=number, **commit._asdict())
            holding = Holding(number, commit, self._member.log_start(number) if commit is None else 0)
            self._member.seek(number, holding.position)
            self._holdings[number] = holding
            log.info(
                "partition adopted", partition=number, offset=holding.position, pending=len(holding.ledger.pending)
            )

    def _hand_over(self, partitions: set[int]) -> None:
        leaving = [self._holdings[number] for number in partitions & {*self._holdings}]
        self._put_back(leaving)
        self._committer.commit(leaving)
        for holding in leaving:
            del self._holdings[holding.partition]
        log.info("partitions handed over", partitions=sorted(partitions))

    def _lose(self, partitions: set[int]) -> None:
        for number in partitions:
            self._holdings.pop(number, None)
        log.warning("partitions lost; their next owner runs what was not committed", partitions=sorted(partitions))

    def _recover(self) -> None:
        if self._committer.ready:
            return
        try:
            overtaken = self._committer.recover(self._holdings.values())
        except ClipmillError as error:
            # Even a denied ACL may be mended in less time than the model takes to load.
            time.sleep(_PAUSE_SECONDS)
            raise BrokerError(str(error)) from error
        if overtaken:
            self._lose({holding.partition for holding in overtaken})

    def _measure_lag(self) -> None:
        if self._holdings and time.monotonic() - self._log_ends_at > _LAG_SECONDS:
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
        self._holdings[gap.partition].receive((), start)
        self._member.seek(gap.partition, start)
