"""Choose the records to run: fairly between partitions, and suspects apart from the rest. No I/O.

A job that kills its worker looks like pre-emption, and each death gives a strike to all that was running.
One strike means nothing. With two a job is a suspect, and runs only beside a few other suspects; from three on it
runs alone. The innocent finish and leave the ledger, so only a job that dies three times alone is convicted.
"""

from collections import deque
from collections.abc import Collection
from itertools import islice

import structlog

from clipmill.kafka.holding import Claim, Holding

SUSPECT = 2
ALONE = 3
CONVICTED = 6
_SUSPECTS_AT_ONCE = 8
_FIRST_ADJOURNMENT_SECONDS = 15.0
_LAST_ADJOURNMENT_SECONDS = 3600.0

log = structlog.get_logger()


class Admission:
    def __init__(self) -> None:
        self._served_last = -1
        self._adjourned_until = float("-inf")
        self._adjournment = _FIRST_ADJOURNMENT_SECONDS

    def admit(self, holdings: Collection[Holding], room: int, *, held_up: bool, now: float) -> None:
        """Claim up to `room` records. `held_up` says that all running jobs wait for a store or an engine."""
        on_trial = [claim for holding in holdings for claim in holding.claims.values() if _is_suspect(claim)]
        if on_trial and held_up:
            self._adjourn(holdings, now)
            on_trial = []
        suspects = _waiting(holdings, range(SUSPECT, CONVICTED)) if now >= self._adjourned_until else []
        # A convict is not run, so it needs no room.
        for _, offset, holding in _waiting(holdings, range(CONVICTED, 100)):
            holding.claim(offset)
        if on_trial or suspects:
            self._try_suspects(holdings, suspects, on_trial)
        else:
            for _, offset, holding in islice(_waiting(holdings, range(SUSPECT)), room):
                holding.claim(offset)
                room -= 1
            self._take_turns(holdings, room)

    def _take_turns(self, holdings: Collection[Holding], room: int) -> None:
        in_turn = sorted(holdings, key=lambda holding: (holding.partition <= self._served_last, holding.partition))
        turns = deque((holding, holding.ledger.room()) for holding in in_turn if holding.unstarted)
        while room and turns:
            holding, allowance = turns.popleft()
            if allowance and holding.unstarted:
                holding.claim()
                room -= 1
                self._served_last = holding.partition
                turns.append((holding, allowance - 1))

    def _try_suspects(
        self, holdings: Collection[Holding], suspects: list[tuple[int, int, Holding]], on_trial: list[Claim]
    ) -> None:
        # Waiting for the others to finish would let one slow job idle the whole worker.
        for holding in holdings:
            for claim in [claim for claim in holding.claims.values() if claim.strikes < SUSPECT]:
                holding.put_back(claim)
        for strikes, offset, holding in suspects:
            most = max([strikes, *(claim.strikes for claim in on_trial)])
            if len(on_trial) >= (1 if most >= ALONE else _SUSPECTS_AT_ONCE):
                break
            on_trial.append(holding.claim(offset))

    def _adjourn(self, holdings: Collection[Holding], now: float) -> None:
        """A suspect whose store is down must neither idle the worker nor gather the strikes of other deaths."""
        log.warning("suspects wait for a store or the engine; trying them later", seconds=self._adjournment)
        for holding in holdings:
            for claim in [claim for claim in holding.claims.values() if _is_suspect(claim)]:
                holding.put_back(claim)
        self._adjourned_until = now + self._adjournment
        self._adjournment = min(2 * self._adjournment, _LAST_ADJOURNMENT_SECONDS)


def _is_suspect(claim: Claim) -> bool:
    return SUSPECT <= claim.strikes < CONVICTED


def _waiting(holdings: Collection[Holding], strikes: range) -> list[tuple[int, int, Holding]]:
    """Strikes, offset and holding, the least suspect first: an engine that always dies then convicts very slowly."""
    waiting = [(holding.ledger.pending[offset], offset, holding) for holding in holdings for offset in holding.waiting]
    return sorted((entry for entry in waiting if entry[0] in strikes), key=lambda entry: entry[:2])
