"""Choose the records to run: fairly between partitions, and suspects apart from the rest. No I/O.

A job that kills its worker looks like pre-emption, and each death gives a strike to all that was running.
One strike means nothing. With two a job is a suspect, and runs only beside a few other suspects; from three on it
runs alone. The innocent finish and leave the ledger, so only a job that dies three times alone is convicted.
"""

from collections import deque
from collections.abc import Collection
from itertools import islice

import structlog

from clipmill.kafka.consumer.partition import Claim, PartitionState

SUSPECT = 2
ALONE = 3
POISON = 6
_SUSPECTS_AT_ONCE = 8
_FIRST_ADJOURNMENT_SECONDS = 15.0
_LAST_ADJOURNMENT_SECONDS = 3600.0

log = structlog.get_logger()


class Scheduler:
    def __init__(self) -> None:
        self._served_last = -1
        self._adjourned_until = float("-inf")
        self._adjournment = _FIRST_ADJOURNMENT_SECONDS

    def admit(self, states: Collection[PartitionState], room: int, *, held_up: bool, now: float) -> None:
        """Claim up to `room` records. `held_up` says that all running jobs wait for a store or an engine."""
        on_trial = [claim for state in states for claim in state.claims.values() if _is_suspect(claim)]
        if on_trial and held_up:
            self._adjourn(states, now)
            on_trial = []
        suspects = _waiting(states, range(SUSPECT, POISON)) if now >= self._adjourned_until else []
        # A convict is not run, so it needs no room.
        for _, offset, state in _waiting(states, range(POISON, 100)):
            state.claim(offset)
        if on_trial or suspects:
            self._try_suspects(states, suspects, on_trial)
        else:
            for _, offset, state in islice(_waiting(states, range(SUSPECT)), room):
                state.claim(offset)
                room -= 1
            self._take_turns(states, room)

    def _take_turns(self, states: Collection[PartitionState], room: int) -> None:
        in_turn = sorted(states, key=lambda state: (state.partition <= self._served_last, state.partition))
        turns = deque((state, state.ledger.room()) for state in in_turn if state.unstarted)
        while room and turns:
            state, allowance = turns.popleft()
            if allowance and state.unstarted:
                state.claim()
                room -= 1
                self._served_last = state.partition
                turns.append((state, allowance - 1))

    def _try_suspects(
        self, states: Collection[PartitionState], suspects: list[tuple[int, int, PartitionState]], on_trial: list[Claim]
    ) -> None:
        # Waiting for the others to finish would let one slow job idle the whole worker.
        for state in states:
            for claim in [claim for claim in state.claims.values() if claim.strikes < SUSPECT]:
                state.put_back(claim)
        for strikes, offset, state in suspects:
            most = max([strikes, *(claim.strikes for claim in on_trial)])
            if len(on_trial) >= (1 if most >= ALONE else _SUSPECTS_AT_ONCE):
                break
            on_trial.append(state.claim(offset))

    def _adjourn(self, states: Collection[PartitionState], now: float) -> None:
        """A suspect whose store is down must neither idle the worker nor gather the strikes of other deaths."""
        log.warning("suspects wait for a store or the engine; trying them later", seconds=self._adjournment)
        for state in states:
            for claim in [claim for claim in state.claims.values() if _is_suspect(claim)]:
                state.put_back(claim)
        self._adjourned_until = now + self._adjournment
        self._adjournment = min(2 * self._adjournment, _LAST_ADJOURNMENT_SECONDS)


def _is_suspect(claim: Claim) -> bool:
    return SUSPECT <= claim.strikes < POISON


def _waiting(states: Collection[PartitionState], strikes: range) -> list[tuple[int, int, PartitionState]]:
    """Strikes, offset and state, the least suspect first: an engine that always dies then convicts very slowly."""
    waiting = [(state.ledger.pending[offset], offset, state) for state in states for offset in state.waiting]
    return sorted((entry for entry in waiting if entry[0] in strikes), key=lambda entry: entry[:2])
