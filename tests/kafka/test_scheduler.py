import time
from collections import Counter

import pytest

from clipmill.kafka.client.records import Record
from clipmill.kafka.consumer.deferral import DeferralCause
from clipmill.kafka.consumer.ledger import Ledger
from clipmill.kafka.consumer.partition import PartitionState, Priority
from clipmill.kafka.consumer.quarantine import POISON
from clipmill.kafka.consumer.scheduler import Scheduler, Waiting


def state_of(partition, commit, count, priority=Priority.NORMAL):
    state = PartitionState(partition, commit, topic=priority.name, priority=priority)
    state.receive([Record("jobs", partition, n, 0, None, b"{}", []) for n in range(state.position, count)], count)
    return state


def running(states):
    return {(state.partition, offset) for state in states for offset in state.leases}


def survive(kills, partitions=3, count=100, most_deaths=10**6):
    """Restart a worker until all is done. Returns what was running at each death, and the jobs called poison."""
    commits, blamed, scenes = dict.fromkeys(range(partitions)), set(), []
    while len(scenes) < most_deaths:
        states, scheduler = [state_of(p, commit, count) for p, commit in commits.items()], Scheduler(64)
        while True:
            scheduler.schedule(states, now=0)
            commits = {state.partition: state.ledger.commit() for state in states}
            leases = [(state, lease) for state in states for lease in state.leases.values()]
            if not leases:
                return scenes, blamed
            blamed |= {(h.partition, lease.record.offset) for h, lease in leases if lease.strikes >= POISON}
            if any(kills(place) for place in running(states) - blamed):
                scenes.append(running(states) - blamed)
                break
            for state, lease in leases:
                state.finish(lease, "outcome")
    return scenes, blamed


@pytest.mark.parametrize("poison", [(0, 0), (1, 17), (2, 99)])
def test_one_deadly_job_is_poison_after_six_deaths_the_last_three_alone(poison):
    scenes, blamed = survive(lambda place: place == poison)
    assert blamed == {poison}
    assert len(scenes) == 6
    assert scenes[-3:] == [{poison}] * 3


def test_several_deadly_jobs_blame_no_neighbour():
    poison = {(0, 3), (0, 4), (2, 3), (1, 80)}
    scenes, blamed = survive(poison.__contains__)
    assert blamed == poison
    assert len(scenes) <= 6 * len(poison)


def test_an_engine_that_dies_on_every_job_blames_none_in_seventy_restarts():
    assert survive(lambda _: True, most_deaths=70)[1] == set()


def test_partitions_take_turns_even_at_one_job_a_time():
    states, scheduler = [state_of(partition, None, 50) for partition in range(5)], Scheduler(3)
    for waiting in range(18):
        scheduler.schedule(states, Waiting(range(waiting)), now=0)
    assert Counter(partition for partition, _ in running(states)) == dict.fromkeys(range(5), 4)


def test_a_partition_with_a_full_ledger_pauses_and_the_others_go_on():
    full, other, scheduler = state_of(0, None, 3000), state_of(1, None, 10), Scheduler(3000)
    for _ in range(100):
        scheduler.schedule([full], now=0)
    scheduler.schedule([full, other], now=0)
    assert full.unstarted
    assert len(other.leases) == 10


def test_a_suspect_that_waits_for_its_store_gives_way_and_gathers_no_strike():
    healthy, scheduler = state_of(1, None, 5), Scheduler(10)
    scheduler.schedule([healthy], now=0)
    states = [state_of(0, Ledger(1, {0: 3}).commit(), 1), healthy]

    scheduler.schedule(states, now=0)
    assert running(states) == {(0, 0)}
    scheduler.schedule(states, Waiting(blocked=True), now=1)
    assert running(states) == {(1, offset) for offset in range(5)}
    assert Ledger.inherit(states[0].ledger.commit()).pending == {0: 3}
    scheduler.schedule(states, now=60)
    assert running(states) == {(0, 0)}


@pytest.mark.parametrize(("in_flight", "waiting", "free"), [(0, 0, 4), (4, 0, 0), (4, 3, 3), (30, 30, 2), (9, 0, 0)])
def test_a_job_that_waits_for_a_retry_frees_its_slot_up_to_a_bound(in_flight, waiting, free):
    assert Scheduler(4).free_slots(in_flight, waiting) == free


def started(states):
    return Counter(state.priority.name for state in states for _ in state.leases)


def end_all(states):
    for state in states:
        for lease in [*state.leases.values()]:
            state.finish(lease, "outcome")


def test_urgent_jobs_take_every_slot_until_the_backlog_has_waited_a_minute():
    states, scheduler = [state_of(0, None, 500), state_of(0, None, 500, Priority.URGENT)], Scheduler(1)
    counts = Counter()
    for second in range(261):
        scheduler.schedule(states, now=second)
        counts += started(states)
        end_all(states)
        if second == 59:
            assert counts == {"URGENT": 60}
    assert counts["NORMAL"] == 20


def in_outage(states):
    leases = [lease for state in states for lease in state.leases.values()]
    return Waiting(leases, dict.fromkeys(leases, DeferralCause("s3://down", 0)))


def test_a_waiting_job_is_deferred_after_its_time_or_when_too_many_wait():
    states, scheduler = [state_of(0, None, 100)], Scheduler(2, defer_seconds=60)
    for _ in range(5):
        scheduler.schedule(states, in_outage(states), now=0)
    waiting, now = in_outage(states), time.monotonic()
    assert [lease.record.offset for lease in scheduler.to_defer(states, waiting, now)] == [8, 9]
    assert len(scheduler.to_defer(states, waiting, now + 60)) == 10


def test_deferred_jobs_return_only_while_few_wait_or_when_they_are_overdue():
    states, scheduler = [state_of(0, None, 100, Priority.DEFERRED)], Scheduler(2)
    for _ in range(10):
        scheduler.schedule(states, in_outage(states), now=599)
    assert started(states) == {"DEFERRED": 4}
    scheduler.schedule(states, in_outage(states), now=600)
    assert started(states) == {"DEFERRED": 6}


def test_a_suspect_that_waits_for_any_host_gives_way():
    states, scheduler = [state_of(0, Ledger(1, {0: 2}).commit(), 1), state_of(1, None, 5)], Scheduler(10)
    scheduler.schedule(states, now=0)
    assert running(states) == {(0, 0)}
    scheduler.schedule(states, in_outage(states), now=1)
    assert running(states) == {(1, offset) for offset in range(5)}
