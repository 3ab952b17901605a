"""A job that kills its worker ends as a dead letter. No other death costs a job anything."""

from collections import Counter

import pytest

from tests.support.topics import headers_of


@pytest.fixture(autouse=True)
def quick_sessions(workers):
    workers.settings["kafka__session_timeout_ms"] = 3000


@pytest.mark.parametrize(("poison", "status"), [("kill-it", -9), ("fatal-it", 1)])
def test_a_job_that_always_kills_the_worker_or_the_engine_is_set_aside(topics, workers, poison, status):
    sent = topics.submit(*workers.jobs(10, "sleep-0.1"), workers.job(poison), *workers.jobs(10))

    assert [workers.start("short-transactions").exit_status() for _ in range(6)] == [status] * 6
    workers.start()

    assert topics.settle() == Counter(sent)
    [letter] = map(headers_of, topics.dead_letters())
    assert (letter["clipmill.job_id"], letter["clipmill.error.code"]) == (poison, "worker_crashed")


def test_a_slow_job_that_is_pre_empted_again_and_again_still_gets_its_result(topics, workers):
    workers.flag("hold")
    sent = topics.submit(*workers.jobs(2, "hold"), *workers.jobs(4))
    for times, end in enumerate(["kill", "terminate", "kill"], 1):
        worker = workers.start(worker__drain_seconds=0)
        workers.wait_until_running("hold-0", "hold-1", times=times)
        getattr(worker, end)()
        worker.exit_status()
    workers.flag("hold", False)
    last = workers.start()

    assert topics.settle() == Counter(sent)
    assert not topics.dead_letters()
    assert {e["strikes"] for e in last.events("running a job that was") if e["job_id"].startswith("hold")} == {2}


@pytest.mark.parametrize(
    ("trouble", "reason"), [("dead", "has died"), ("stalled", "has stalled"), ("broken", "the canary")]
)
def test_an_engine_that_fails_in_service_stops_the_worker_and_costs_no_job(topics, workers, trouble, reason):
    worker = workers.start(pipeline__stall_seconds=3 if trouble == "stalled" else 900, pipeline__backoff_seconds=1)
    worker.wait_for_event("partition adopted")
    workers.flag(f"engine-{trouble}")
    topics.submit(*workers.jobs(30))

    assert worker.exit_status() == 1
    assert reason in worker.events("the engine is dead")[0]["error"]
    assert topics.lag() == 30
    assert not topics.read_all(topics.settings.dead_letters_topic)


def test_a_misconfigured_engine_never_joins_the_group(topics, workers):
    workers.flag("engine-broken")
    topics.submit(*workers.jobs(3))
    worker = workers.start()

    assert worker.exit_status() == 1
    assert "the canary" in worker.log()
    assert all(commit.offset < 0 for commit in topics.commits())
