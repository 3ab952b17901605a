"""Publish outcomes together with the ledgers that count them as finished."""

import uuid
from collections.abc import Collection
from dataclasses import dataclass

import structlog

from clipmill.errors import ClipmillError
from clipmill.kafka.client.limits import SizeLimits
from clipmill.kafka.client.member import Member
from clipmill.kafka.client.publisher import Publisher, TooLarge, transactional_id
from clipmill.kafka.client.records import Commit, Message
from clipmill.kafka.consumer.outcomes import EncodedOutcome, encode
from clipmill.kafka.consumer.partition import PartitionState
from clipmill.kafka.outages import Checkpoint, Notice
from clipmill.settings.kafka import KafkaSettings

log = structlog.get_logger()


@dataclass(frozen=True)
class _Attempt:
    state: PartitionState
    commit: Commit
    outcomes: list[EncodedOutcome]
    exact: bool | None


class Committer:
    def __init__(self, settings: KafkaSettings, member: Member) -> None:
        self._settings = settings
        self._member = member
        self._transactional_id = transactional_id(settings, uuid.uuid4().hex)
        self._publisher: Publisher | None = None
        self.limits = SizeLimits(settings)
        self._in_doubt: list[_Attempt] = []
        self.published: list[EncodedOutcome] = []
        """The outcomes known to be committed. The caller empties this."""

    @property
    def ready(self) -> bool:
        """False at first and after a failure, until `recover` has succeeded."""
        return self._publisher is not None and not self._in_doubt

    def commit(self, states: Collection[PartitionState]) -> None:
        """One transaction for the states that have news. A failure leaves it in doubt, and is not raised."""
        membership = self._member.membership()
        if membership is None or self._publisher is None or self._in_doubt:
            return
        attempts = [self._attempt(state) for state in states if state.has_news]
        if not attempts:
            return
        messages = [message for attempt in attempts for encoded in attempt.outcomes for message in encoded.messages]
        messages += [self._checkpoint(attempt) for attempt in attempts if attempt.exact is not None]
        commits = {attempt.state.place: attempt.commit for attempt in attempts}
        try:
            if self._transactional_id is not None:
                self._publisher.publish(messages, self._member.offsets(commits), membership)
            else:
                self._publisher.publish(messages)
                self._member.commit(commits)
        except ClipmillError as error:
            log.warning("a commit failed, and will be read back", error=str(error), outcomes=len(messages))
            if isinstance(error, TooLarge):
                self.limits.refused(error.refused)
            self.close()
            self._in_doubt = attempts
        else:
            for attempt in attempts:
                attempt.state.confirm(attempt.exact)
                self.published += attempt.outcomes

    def _attempt(self, state: PartitionState) -> _Attempt:
        outcomes = [encode(record, outcome, self._settings, self.limits.fits) for record, outcome in state.unsent]
        exact = state.checkpoint_due(atomic=self._transactional_id is not None)
        return _Attempt(state, state.ledger.commit(), outcomes, exact)

    def _checkpoint(self, attempt: _Attempt) -> Message:
        topic, number = attempt.state.place
        place = {"topic": topic, "topic_id": attempt.state.topic_id, "partition": number}
        checkpoint = Checkpoint.model_validate(place | attempt.commit._asdict() | {"exact": attempt.exact})
        return Notice(group_id=self._settings.group_id, checkpoint=checkpoint).message(self._settings)

    def recover(self, states: Collection[PartitionState]) -> list[PartitionState]:
        """Learn how the failed commit ended. Returns the states whose commits are now somebody else's.

        Raises a ClipmillError while that cannot be known; call it again later.
        """
        if self._publisher is None:
            self.limits.refresh()
            # Taking the same id makes the broker commit or abort the old transaction for good.
            self._publisher = Publisher(self._settings, self._transactional_id)
        attempts = [attempt for attempt in self._in_doubt if attempt.state in states]
        found = [self._member.committed(attempt.state.place) for attempt in attempts]
        self._in_doubt = []
        overtaken = []
        for attempt, commit in zip(attempts, found, strict=True):
            attempt.state.exact = None
            if commit == attempt.commit:
                attempt.state.committed = commit
                del attempt.state.unsent[: len(attempt.outcomes)]
                self.published += attempt.outcomes
            elif commit != attempt.state.committed:
                overtaken.append(attempt.state)
        return overtaken

    def close(self) -> None:
        if self._publisher is not None:
            self._publisher.close()
            self._publisher = None
