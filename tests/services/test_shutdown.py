"""A worker that ends leaves its work committed or pending, and no process."""

import psutil

from clipmill.kafka import Ledger, group_ledgers, group_members
from tests.support.topics import wait_for


def all_gone(processes):
    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(gone, processes))


def test_sigterm_stops_intake_finishes_what_it_can_and_hands_the_rest_over(topics, workers):
    workers.flag("hold")
    topics.submit(workers.job("sleep-999-a"), *workers.jobs(2, "hold"), *workers.jobs(5), partition=0)
    worker = workers.start(pipeline__max_jobs=3, worker__drain_seconds=4)
    workers.wait_until_running("sleep-999-a", "hold-0", "hold-1")
    children = worker.children(recursive=True)
    assert [member.partitions for member in group_members(topics.settings)] == [(0, 1, 2)]

    worker.terminate()
    worker.wait_for_event("stopping")
    workers.flag("hold", False)

    assert worker.exit_status() == 0
    assert len(topics.read_all(topics.settings.results_topic)) == 2
    assert group_ledgers(topics.settings)[0] == Ledger(end=3, pending={0: 0})
    assert not group_members(topics.settings)
    assert children
    wait_for(lambda: all_gone(children), 30)


def test_a_second_signal_ends_the_drain(topics, workers):
    topics.submit(workers.job("sleep-999-a"))
    worker = workers.start(worker__drain_seconds=999)
    workers.wait_until_running("sleep-999-a")
    worker.terminate()
    worker.wait_for_event("stopping")

    assert worker.stop() == 0


def test_sigterm_ends_a_worker_that_is_still_loading(workers):
    workers.flag("loading")
    worker = workers.start()
    workers.wait_until_running("(load)")
    children = worker.children(recursive=True)

    assert worker.stop() == 0
    wait_for(lambda: all_gone(children), 30)


def test_decoders_die_with_a_killed_worker(workers):
    worker = workers.start(decode__processes=2)
    worker.wait_for_event("the worker is running")
    children = worker.children(recursive=True)
    worker.kill()

    assert children
    wait_for(lambda: all_gone(children), 30)
