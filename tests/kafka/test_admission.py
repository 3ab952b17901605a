from collections import Counter

import pytest

from clipmill.kafka.admission import CONVICTED, Admission
from clipmill.kafka.holding import Holding
from clipmill.kafka.ledger import Ledger
from clipmill.kafka.records import Record


def holding_of(partition, commit, count):
    holding = Holding(partition, commit)
    holding.receive([Record("jobs", partition, n, 0, None, b"{}", []) for n in range(holding.position, count)], count)
    return holding


def running(holdings):
    return {(holding.partition, offset) for holding in holdings for offset in holding.claims}


def survive(kills, partitions=3, count=100, most_deaths=10**6):
    """Restart a worker until all is done. Returns what was running at each death, and the convicts."""
    commits, convicts, scenes = dict.fromkeys(range(partitions)), set(), []
    while len(scenes) < most_deaths:
        holdings, admission = [holding_of(p, commit, count) for p, commit in commits.items()], Admission()
        while True:
            admission.admit(holdings, 64, held_up=False, now=0)
            commits = {holding.partition: holding.ledger.commit() for holding in holdings}
            claims = [(holding, claim) for holding in holdings for claim in holding.claims.values()]
            if not claims:
                return scenes, convicts
            convicts |= {(h.partition, claim.record.offset) for h, claim in claims if claim.strikes >= CONVICTED}
            if any(kills(place) for place in running(holdings) - convicts):
                scenes.append(running(holdings) - convicts)
                break
            for holding, claim in claims:
                holding.finish(claim, "outcome")
    return scenes, convicts


@pytest.mark.parametrize("poison", [(0, 0), (1, 17), (2, 99)])
def test_one_deadly_job_is_convicted_after_six_deaths_the_last_three_alone(poison):
    scenes, convicts = survive(lambda place: place == poison)
    assert convicts == {poison}
    assert len(scenes) == 6
    assert scenes[-3:] == [{poison}] * 3


def test_several_deadly_jobs_convict_no_neighbour():
    poison = {(0, 3), (0, 4), (2, 3), (1, 80)}
    scenes, convicts = survive(poison.__contains__)
    assert convicts == poison
    assert len(scenes) <= 6 * len(poison)


def test_an_engine_that_dies_on_every_job_convicts_none_in_seventy_restarts():
    assert survive(lambda _: True, most_deaths=70)[1] == set()


def test_partitions_take_turns_even_at_one_job_a_time():
    holdings, admission = [holding_of(partition, None, 50) for partition in range(5)], Admission()
    for _ in range(20):
        admission.admit(holdings, 1, held_up=False, now=0)
    assert Counter(partition for partition, _ in running(holdings)) == dict.fromkeys(range(5), 4)


def test_a_partition_with_a_full_ledger_pauses_and_the_others_go_on():
    full, other, admission = holding_of(0, None, 3000), holding_of(1, None, 10), Admission()
    for _ in range(100):
        admission.admit([full], 3000, held_up=False, now=0)
    admission.admit([full, other], 10, held_up=False, now=0)
    assert full.unstarted
    assert len(other.claims) == 10


def test_a_suspect_that_waits_for_its_store_gives_way_and_gathers_no_strike():
    healthy, admission = holding_of(1, None, 5), Admission()
    admission.admit([healthy], 10, held_up=False, now=0)
    holdings = [holding_of(0, Ledger(1, {0: 3}).commit(), 1), healthy]

    admission.admit(holdings, 10, held_up=False, now=0)
    assert running(holdings) == {(0, 0)}
    admission.admit(holdings, 10, held_up=True, now=1)
    assert running(holdings) == {(1, offset) for offset in range(5)}
    assert Ledger.inherit(holdings[0].ledger.commit()).pending == {0: 3}
    admission.admit(holdings, 10, held_up=False, now=60)
    assert running(holdings) == {(0, 0)}
