"""Each record has exactly one committed outcome, whatever happens to the workers."""

from collections import Counter

import psutil
import pytest

from tests.support.topics import wait_for


def freeze_one_and_let_another_take_over(topics, workers, *traps):
    sent = topics.submit(*workers.jobs(12))
    frozen = workers.start(*traps)
    wait_for(lambda: frozen.status() == psutil.STATUS_STOPPED)
    heir = workers.start()
    wait_for(lambda: topics.lag() == 0)
    frozen.resume()
    frozen.wait_for_event("partition adopted", count=4)
    sent += topics.submit(*workers.jobs(12, "later"))
    outcomes = topics.settle()
    assert (frozen.poll(), heir.poll()) == (None, None)
    return Counter(sent), outcomes


def kill_one_behind_a_slow_job(topics, workers, *traps):
    workers.flag("hold")
    sent = topics.submit(workers.job("hold-0"), *workers.jobs(20), partition=0)
    first = workers.start()
    topics.wait_for_outcomes(20)
    first.kill()
    workers.flag("hold", False)
    workers.start(*traps)
    return Counter(sent), topics.settle()


def test_jobs_become_results_that_keep_their_headers_and_name_their_source(topics, workers):
    headers = [("traceparent", b"00-abc-def-01"), ("clipmill.replays", b"1")]
    [place] = topics.submit(workers.job("a", metadata={"shard": 7}), key=b"mine", headers=headers)
    workers.start()

    assert topics.settle() == {place: 1}
    [message] = topics.read_all(topics.settings.results_topic)
    [result] = topics.results()
    assert (message.key(), message.headers()) == (b"a", headers[:1])
    assert (result["job_id"], result["metadata"]) == ("a", {"shard": 7})
    assert result["details"]["source"] == {"topic": topics.settings.jobs_topic, "partition": 0, "offset": 0}


@pytest.mark.parametrize("trap", ["die-before-offsets", "die-before-commit", "die-after-commit"])
def test_a_kill_at_any_step_of_a_commit_loses_and_doubles_nothing(topics, workers, trap):
    sent = topics.submit(*workers.jobs(30))
    assert workers.start("short-transactions", trap, pipeline__max_jobs=8).exit_status() == -9
    heir = workers.start()

    assert topics.settle() == Counter(sent)
    assert not topics.dead_letters()
    assert '"level": "error"' not in heir.log()


@pytest.mark.parametrize("trap", ["commit-is-lost", "reply-is-lost"])
def test_a_commit_in_doubt_is_read_back_and_no_job_runs_again(topics, workers, trap):
    sent = topics.submit(*workers.jobs(30))
    worker = workers.start(trap, pipeline__max_jobs=8)

    assert topics.settle() == Counter(sent)
    assert worker.stop() == 0
    assert worker.events("a commit failed")
    assert max(workers.runs().values()) == 1
    assert len(worker.events("result")) == 30


@pytest.mark.parametrize("traps", [["freeze-before-offsets"], ["short-transactions", "freeze-before-commit"]])
def test_a_worker_frozen_past_its_session_doubles_nothing_and_rejoins(topics, workers, traps):
    sent, outcomes = freeze_one_and_let_another_take_over(topics, workers, *traps)
    assert outcomes == sent


def test_without_fencing_the_frozen_worker_doubles_jobs(topics, workers):
    traps = "no-fencing", "long-transactions", "freeze-before-offsets"  # A timeout would fence it too.
    sent, outcomes = freeze_one_and_let_another_take_over(topics, workers, *traps)
    assert outcomes > sent


def test_jobs_that_finished_behind_a_slow_one_do_not_run_again(topics, workers):
    sent, outcomes = kill_one_behind_a_slow_job(topics, workers)
    assert outcomes == sent
    assert {job_id for job_id, runs in workers.runs().items() if runs > 1} == {"(load)", "canary", "hold-0"}


def test_without_the_ledger_they_are_doubled(topics, workers):
    sent, outcomes = kill_one_behind_a_slow_job(topics, workers, "no-ledger")
    assert (outcomes - sent).total() == 20


def test_scaling_up_and_down_past_slow_jobs_gives_one_outcome_each_and_no_strikes(topics, workers):
    workers.flag("hold")
    sent = topics.submit(*workers.jobs(3, "hold"), *workers.jobs(150, "sleep-0.2"))
    first = workers.start(pipeline__max_jobs=8)
    workers.wait_until_running("hold-0", "hold-1", "hold-2")

    others = [workers.start(pipeline__max_jobs=8, worker__drain_seconds=0) for _ in range(2)]
    for other in others:
        other.wait_for_event("partition adopted")
    sent += topics.submit(*workers.jobs(60, "later"))
    for other in others:
        other.wait_for_event("result")
    assert [other.stop() for other in others] == [0, 0]
    topics.wait_for_outcomes(210)
    workers.flag("hold", False)

    assert topics.settle() == Counter(sent)
    assert first.events("partitions handed over")
    assert not any(worker.events("running a job that was running when") for worker in workers.started)


def test_added_partitions_are_found(topics, workers):
    sent = topics.submit(*workers.jobs(6))
    for worker in [workers.start(), workers.start()]:
        worker.wait_for_event("partition adopted")
    topics.add_partitions(5)
    sent += topics.submit(*workers.jobs(20, "later"))

    assert topics.settle() == Counter(sent)
    assert {partition for partition, _ in sent} == {0, 1, 2, 3, 4}


def test_a_job_that_outlasts_the_poll_interval_evicts_nobody(topics, workers):
    sent = topics.submit(workers.job("sleep-8-a"), workers.job("behind"), partition=0)
    worker = workers.start(kafka__max_poll_interval_ms=5000, pipeline__max_jobs=1)

    assert topics.settle() == Counter(sent)
    assert workers.runs()["sleep-8-a"] == 1
    assert not worker.events("partitions lost")


def test_no_partition_starves_behind_a_long_one(topics, workers):
    topics.submit(*workers.jobs(3000, "sleep-0.1"), partition=0)
    topics.submit(*workers.jobs(3000, "sleep-0.1"), partition=1)
    workers.start(pipeline__max_jobs=2)
    topics.wait_for_outcomes(4)
    late = topics.submit(*workers.jobs(3, "late"), partition=2)

    wait_for(lambda: set(late) <= set(topics.outcomes()))
    served = Counter(partition for partition, _ in topics.outcomes())
    assert min(served[0], served[1]) >= 2
    assert served.total() < 100


def test_at_least_once_loses_nothing_to_a_kill_or_a_rebalance(topics, workers):
    workers.settings["kafka__delivery"] = "at-least-once"
    workers.flag("hold")
    sent = topics.submit(*workers.jobs(3, "hold"), *workers.jobs(30))
    first = workers.start()
    topics.wait_for_outcomes(30)
    second = workers.start()
    wait_for(lambda: workers.runs().total() >= 2 + 2 + 33 + 1)
    assert not second.events("running a job that was running when")
    first.kill()
    workers.flag("hold", False)

    assert set(topics.settle()) == set(sent)
