"""`status` counts jobs, not offsets."""

import json
import re

import pytest
from confluent_kafka import TopicPartition

from clipmill.campaign.status_jobs import JobTopics
from clipmill.campaign.status_letters import read_letters
from clipmill.cli import status
from clipmill.errors import Code, ConfigError, JobError, Stage
from clipmill.kafka import Message, Publisher, counts, read_topic
from clipmill.kafka.cancellations import read_cancellations
from clipmill.kafka.client.topics import ensure_topics
from clipmill.kafka.dlq.letters import dead_letter
from clipmill.kafka.outages import Gap, Notice
from clipmill.kafka.submissions import name_headers
from clipmill.schema.failure import Failure
from tests.support.campaigns import clipmill, commit, numbered_jobs, publish, publish_results, result


def test_markers_and_aborted_or_open_transactions_are_no_jobs_and_a_watch_sees_new_ones(topics, monkeypatch):
    producer = topics.producer(**{"transactional.id": topics.settings.group_id})
    producer.init_transactions(60)
    for end in (producer.commit_transaction, producer.abort_transaction, producer.commit_transaction, None):
        topics.submit(*numbered_jobs(1))
        producer.begin_transaction()
        topics.submit(*numbered_jobs(10), producer=producer)
        end and end(60)
    seen = []

    def pause(_seconds):
        seen.append(1)
        if len(seen) > 1:
            raise KeyboardInterrupt
        producer.commit_transaction(60)
        assert len(topics.read_all(topics.settings.jobs_topic)) == 34

    monkeypatch.setattr(status, "sleep", pause)
    run = clipmill(topics, "status", "--watch", "--json")
    assert [json.loads(line)["pending"] for line in run.stdout.splitlines()] == [24, 34]
    assert run.exit_code == 0


def test_in_a_log_a_wait_prints_each_change_and_then_the_table_once(topics, monkeypatch):
    settings, done = topics.settings, iter([0, 1, 1, 3])
    topics.submit(*numbered_jobs(3), partition=0)
    publish_results(topics, result("a"), result("b", recipe="bbbb"))
    assert "workers 0 none has joined yet" in " ".join(clipmill(topics, "status").stdout.split())
    monkeypatch.setattr(status, "sleep", lambda _: commit(topics, {settings.jobs_topic: next(done)}))
    run = clipmill(topics, "status", "--wait")
    no_worker = "workers: none has joined yet; one joins once its model is loaded"
    assert re.findall(r"^\d\d:\d\d:\d\d (.*)", run.stdout, re.M) == [
        f"0 done, 0 dead, 3 pending; {no_worker}",
        f"1 done, 0 dead, 2 pending; {no_worker}",
    ]
    assert (run.stdout.count("total"), run.stdout.count("joined"), run.stderr.count("warning")) == (1, 2, 1)


def test_only_recipes_that_answer_the_same_task_are_a_mix(topics):
    publish_results(topics, result("a"), result("a", recipe="bbbb", caption=None, tag=None, light="Dim."))
    assert "mix" not in clipmill(topics, "status").stderr
    publish_results(topics, result("b", recipe="cccc", tag=None))
    told = clipmill(topics, "status").stderr
    assert "mix 2 recipes" in told and "cccc" in told and "bbbb" not in told


def look(topics, *options):
    return json.loads(clipmill(topics, "status", "--json", *options).stdout)


def fields(status, *names):
    return tuple(status[name] for name in names)


def test_a_batch_of_several_submissions_is_counted_by_name(topics):
    names = ["a", "a", "ab", None, "a", "试验 1", "ab"]
    with Publisher(topics.settings, compress=True) as publisher:
        for batch in (names, [None, "a"], ["a"] * 3):
            publisher.publish([Message(topics.settings.jobs_topic, None, b"{}", name_headers(n), 0) for n in batch])
    status = look(topics)
    assert {each["name"]: each["pending"] for each in status["submissions"]} == {"a": 7, "ab": 2, "试验 1": 1}
    assert (status["pending"], look(topics, "--submission", "ab")["total"]) == (12, 2)
    with pytest.raises(ConfigError, match="unknown submission 'abc'; the nearest known one is 'ab'"):
        look(topics, "--submission", "abc")


def test_a_job_counts_once_however_often_it_is_deferred(topics):
    settings, named = topics.settings, name_headers("a")
    ensure_topics(settings)
    topics.submit(*numbered_jobs(4), partition=0, headers=named)
    publish(settings, [Message(settings.deferred_topic, None, b"{}", named, 0)] * 5)
    publish(settings, [Notice(group_id=settings.group_id, outages={"s3://clips": "503"}).message(settings, "worker")])
    # Three of the four were deferred, two of those again, and one of these still waits.
    commit(topics, {settings.jobs_topic: 4, settings.deferred_topic: 4})
    assert fields(look(topics), "total", "done", "pending", "deferred") == (4, 3, 1, 1)
    assert "waiting for s3://clips: 503" in " ".join(clipmill(topics, "status").stdout.split())
    assert clipmill(topics, "cancel", "a").stdout == "a: 1 jobs cancelled; 3 were done\n"


def test_jobs_that_retention_took_are_not_done(topics):
    settings = topics.settings
    topics.submit(*numbered_jobs(10), partition=0)
    for deletion in topics.admin.delete_records([TopicPartition(settings.jobs_topic, 0, 6)]).values():
        deletion.result()
    assert fields(look(topics), "total", "lost", "pending") == (10, 6, 4)
    ensure_topics(settings)
    gap = Gap(topic=settings.jobs_topic, partition=0, start=0, stop=6)
    publish(settings, [Notice(group_id=settings.group_id, gap=gap).message(settings, "worker")])
    assert look(topics)["lost"] == 6
    commit(topics, {settings.jobs_topic: 10})
    run = clipmill(topics, "status")
    assert "done 4 40.0%" in " ".join(run.stdout.split())
    assert "retention deleted up to 6 jobs" in run.stderr


def test_done_is_only_a_bound_once_retention_has_taken_dead_letters(topics):
    settings = topics.settings
    topics.submit(*numbered_jobs(3), partition=0)
    failure = Failure.of("job", JobError(Code.SOURCE_DENIED, Stage.FETCH, "no"))
    jobs = read_topic(settings, settings.jobs_topic)
    publish(settings, [dead_letter(job, failure, settings.dead_letters_topic, lambda _: True) for job in jobs])
    commit(topics, {settings.jobs_topic: 3})
    assert fields(look(topics), "done", "dead", "lost_letters") == (0, 3, 0)
    for deletion in topics.admin.delete_records([TopicPartition(settings.dead_letters_topic, 0, 2)]).values():
        deletion.result()
    assert fields(look(topics), "done", "dead", "lost_letters") == (2, 1, 2)
    run = clipmill(topics, "status")
    assert "done 2 at most" in " ".join(run.stdout.split())
    assert "up to 2 dead letters" in run.stderr


def test_a_large_results_topic_is_sampled_to_its_end(topics, monkeypatch):
    results = [result(str(number), recipe="aaaa" if number < 990 else "bbbb") for number in range(1000)]
    for skipped in results[::4]:
        skipped["details"]["skipped"] = "motion"
    publish(topics.settings, [Message(topics.settings.results_topic, b"", json.dumps(r).encode()) for r in results])
    exact = look(topics)
    assert fields(exact, "sampled", "skipped_by_rule") == (False, {"motion": 250})
    assert [fields(recipe, "hash", "results") for recipe in exact["recipes"]] == [("aaaa", 990), ("bbbb", 10)]
    monkeypatch.setattr(counts, "SAMPLE_OFFSETS", 200)
    run = clipmill(topics, "status", "--json")
    assert json.loads(run.stdout)["skipped_by_rule"]["motion"] == pytest.approx(250, abs=15)
    assert "the results mix 2 recipes: about" in run.stderr


def test_a_mass_of_cancelled_letters_is_counted_whole_until_one_is_replayed(topics):
    settings = topics.settings
    topics.submit(*numbered_jobs(120), partition=0, headers=name_headers("a"))
    cancelled = Failure.of("job", JobError(Code.CANCELLED, Stage.WORKER, "cancelled"))
    jobs = read_topic(settings, settings.jobs_topic)
    publish(settings, [dead_letter(job, cancelled, settings.dead_letters_topic, lambda _: True) for job in jobs])
    commit(topics, {settings.jobs_topic: 120})
    assert len(read_letters(settings)) < 60
    assert fields(look(topics), "total", "done", "dead_by_code", "jobs_per_second") == (120, 0, {"cancelled": 120}, 0)
    clipmill(topics, "dlq", "replay", "--code=cancelled", "--limit=5")
    assert fields(look(topics, "--submission=a"), "total", "done", "dead", "pending") == (120, 0, 115, 5)


def test_a_submission_waits_for_what_is_ahead_of_it(topics):
    for name, count, partition in [("mistake", 7, 0), ("first", 10, 0), ("first", 30, 1), ("second", 5, 0)]:
        topics.submit(*numbered_jobs(count), partition=partition, headers=name_headers(name))
    clipmill(topics, "submit", "-", "--urgent", "--name=now", stdin="/a.mp4\n/b.mp4\n")
    assert clipmill(topics, "cancel", "mistake").stdout == "mistake: 7 jobs cancelled; 0 were done\n"
    jobs = JobTopics(topics.settings)
    jobs.read_commits()
    jobs.read_jobs()
    ahead = jobs.tally({}, read_cancellations(topics.settings)).ahead
    assert ahead == {"now": 2, "second": 2 + 15 + 15, "first": 2 + 15 + 30}
