"""Publish outcomes together with the ledgers that count them as finished."""

import uuid
from collections.abc import Collection
from dataclasses import dataclass

import structlog

from clipmill.errors import ClipmillError
from clipmill.kafka.holding import Holding
from clipmill.kafka.ledger import Commit
from clipmill.kafka.limits import SizeLimits
from clipmill.kafka.member import Member
from clipmill.kafka.outcomes import Sealed, seal
from clipmill.kafka.publisher import Publisher, TooLarge, transactional_id
from clipmill.settings.kafka import KafkaSettings

log = structlog.get_logger()


@dataclass(frozen=True)
class _Attempt:
    holding: Holding
    commit: Commit
    outcomes: list[Sealed]


class Committer:
    def __init__(self, settings: KafkaSettings, member: Member) -> None:
        self._settings = settings
        self._member = member
        self._transactional_id = transactional_id(settings, uuid.uuid4().hex)
        self._publisher: Publisher | None = None
        self._limits = SizeLimits(settings)
        self._in_doubt: list[_Attempt] = []
        self.published: list[Sealed] = []
        """The outcomes known to be committed. The caller empties this."""

    @property
    def ready(self) -> bool:
        """False at first and after a failure, until `recover` has succeeded."""
        return self._publisher is not None and not self._in_doubt

    def commit(self, holdings: Collection[Holding]) -> None:
        """One transaction for the holdings that have news. A failure leaves it in doubt, and is not raised."""
        membership = self._member.membership()
        if membership is None or self._publisher is None or self._in_doubt:
            return
        attempts = [self._attempt(holding) for holding in holdings if holding.has_news]
        if not attempts:
            return
        messages = [sealed.message for attempt in attempts for sealed in attempt.outcomes]
        commits = {attempt.holding.partition: attempt.commit for attempt in attempts}
        try:
            if self._transactional_id is not None:
                self._publisher.publish(messages, self._member.offsets(commits), membership)
            else:
                self._publisher.publish(messages)
                self._member.commit(commits)
        except ClipmillError as error:
            log.warning("a commit failed, and will be read back", error=str(error), outcomes=len(messages))
            if isinstance(error, TooLarge):
                self._limits.refused(error.refused)
            self.close()
            self._in_doubt = attempts
        else:
            for attempt in attempts:
                attempt.holding.confirm()
                self.published += attempt.outcomes

    def _attempt(self, holding: Holding) -> _Attempt:
        outcomes = [seal(record, outcome, self._settings, self._limits.fits) for record, outcome in holding.unsent]
        return _Attempt(holding, holding.ledger.commit(), outcomes)

    def recover(self, holdings: Collection[Holding]) -> list[Holding]:
        """Learn how the failed commit ended. Returns the holdings whose commits are now somebody else's.

        Raises a ClipmillError while that cannot be known; call it again later.
        """
        if self._publisher is None:
            self._limits.refresh()
            # Taking the same id makes the broker commit or abort the old transaction for good.
            self._publisher = Publisher(self._settings, self._transactional_id)
        attempts = [attempt for attempt in self._in_doubt if attempt.holding in holdings]
        found = [self._member.committed(attempt.holding.partition) for attempt in attempts]
        self._in_doubt = []
        overtaken = []
        for attempt, commit in zip(attempts, found, strict=True):
            if commit == attempt.commit:
                attempt.holding.committed = commit
                del attempt.holding.unsent[: len(attempt.outcomes)]
                self.published += attempt.outcomes
            elif commit != attempt.holding.committed:
                overtaken.append(attempt.holding)
        return overtaken

    def close(self) -> None:
        if self._publisher is not None:
            self._publisher.close()
            self._publisher = None
