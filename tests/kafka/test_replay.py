"""Triage and replay, on a real broker. Letters are made by the worker's own code and counted with confluent-kafka."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime

import pytest
from confluent_kafka import TopicPartition

from clipmill.errors import Code, JobError, Stage
from clipmill.kafka import BrokerError, Message, Publisher, Record, read_dead_letters
from clipmill.kafka.dlq import replay as replay_module
from clipmill.kafka.dlq.letters import dead_letter
from clipmill.kafka.dlq.replay import LetterFilter, ReplayStatus, replay
from clipmill.kafka.dlq.states import LetterState, read_markers
from clipmill.schema.failure import Failure
from tests.support.topics import headers_of, wait_for

EVERYTHING = LetterFilter()


def letter(topics, number, code=Code.SOURCE_DENIED, *, value=None, headers=(), topic=None, fits=lambda _: True):
    value = value or json.dumps({"url": f"https://host-{number % 2}.test/{number}.mp4"}).encode()
    record = Record(topic or topics.settings.jobs_topic, 0, number, 0, str(number).encode(), value, headers)
    failure = Failure.of(f"job-{number}", JobError(code, Stage.FETCH, "it failed"))
    return dead_letter(record, failure, topics.settings.dead_letters_topic, fits)


def post(topics, letters):
    with Publisher(topics.settings) as publisher:
        publisher.publish([*letters])


def replayed_keys(topics):
    return Counter(int(job.key()) for job in topics.read_all(topics.settings.jobs_topic))


def after_the_first_transaction(monkeypatch, action):
    publish = Publisher.publish

    def publish_and_act(publisher, messages):
        publish(publisher, messages)
        monkeypatch.setattr(Publisher, "publish", publish)
        action()

    monkeypatch.setattr(Publisher, "publish", publish_and_act)
    monkeypatch.setattr(replay_module, "_LETTERS_A_TRANSACTION", 10)


@pytest.mark.parametrize("delivery", ["exactly-once", "at-least-once"])
def test_a_job_goes_back_as_it_came_and_only_once(topics, delivery):
    settings = topics.settings.model_copy(update={"delivery": delivery})
    post(topics, [letter(topics, 7, value=b"\xff raw", headers=[("trace", b"\x00")])])

    assert replay(settings, EVERYTHING, dry_run=True) == {ReplayStatus.REPLAYED: 1}
    assert settings.replays_topic not in topics.admin.list_topics(timeout=30).topics
    assert replay(settings, EVERYTHING) == {ReplayStatus.REPLAYED: 1}
    assert replay(settings, EVERYTHING, force=True) == {ReplayStatus.ALREADY_REPLAYED: 1}

    [job] = topics.read_all(settings.jobs_topic)
    assert (job.key(), job.value()) == (b"7", b"\xff raw")
    assert job.headers() == [("trace", b"\x00"), ("clipmill.replays", b"1")]


def test_filtered_and_limited_replays_leave_every_other_letter_replayable(topics):
    codes = [Code.SOURCE_DENIED, Code.ANSWER_INVALID]
    post(topics, (letter(topics, number, codes[number % 2]) for number in range(5000)))
    middle = datetime.now(UTC)
    wait_for(lambda: (datetime.now(UTC) - middle).total_seconds() > 0.01)
    post(topics, (letter(topics, number) for number in range(5000, 5010)))

    def count(limit=None, **selection):
        return replay(topics.settings, LetterFilter(**selection), limit=limit)[ReplayStatus.REPLAYED]

    assert count(codes={"answer_invalid"}) == 2500
    assert count(job_ids={"job-2", "job-3"}) == 1
    assert count(since=middle, limit=4) == 4
    assert count(until=middle) == 2499
    assert count() == 6
    assert replayed_keys(topics) == Counter(range(5010))


def test_it_stops_at_the_letters_that_it_saw_at_its_start(topics, monkeypatch):
    post(topics, (letter(topics, number) for number in range(30)))
    after_the_first_transaction(monkeypatch, lambda: post(topics, [letter(topics, 30)]))

    assert replay(topics.settings, EVERYTHING) == {ReplayStatus.REPLAYED: 30}


def test_a_second_replay_fences_the_first(topics, monkeypatch):
    post(topics, (letter(topics, number) for number in range(35)))
    second = []
    after_the_first_transaction(monkeypatch, lambda: second.append(replay(topics.settings, EVERYTHING, limit=5)))

    with pytest.raises(BrokerError, match="another replay has taken over"):
        replay(topics.settings, EVERYTHING)

    assert second == [{ReplayStatus.ALREADY_REPLAYED: 10, ReplayStatus.REPLAYED: 5}]
    assert replay(topics.settings, EVERYTHING)[ReplayStatus.REPLAYED] == 20
    assert replayed_keys(topics) == Counter(range(35))


def test_a_replay_killed_in_a_transaction_and_then_run_thrice_at_once_replays_each_letter_once(topics):
    post(topics, (letter(topics, number) for number in range(1600)))
    dies_in_its_second_commit = (
        "import os; from clipmill.cli import main; from clipmill.kafka.client.internals import Producer as P;"
        "commits = [lambda *_: os.kill(os.getpid(), 9), P.commit]; P.commit = lambda *a: commits.pop()(*a); main()"
    )

    def start(*program):
        return subprocess.Popen([sys.executable, *program, "dlq", "replay"], env={**os.environ, **topics.environment})

    assert start("-c", dies_in_its_second_commit).wait(120) == -signal.SIGKILL
    statuses = [run.wait(120) for run in [start("-m", "clipmill") for _ in range(3)]]

    assert 0 in statuses
    assert replayed_keys(topics) == Counter(range(1600))


def test_a_program_that_abandons_a_reading_still_exits(topics):
    post(topics, (letter(topics, number) for number in range(2)))
    program = (
        "from clipmill.kafka import read_dead_letters; from clipmill.settings.load import load_settings;"
        "letters = read_dead_letters(load_settings().kafka); next(letters)"
    )
    subprocess.run([sys.executable, "-c", program], env={**os.environ, **topics.environment}, timeout=120, check=True)


def test_a_job_that_keeps_failing_is_replayed_three_times_unless_forced(topics, workers):
    topics.submit(b"never a job")
    workers.start()
    statuses = []
    for force in (False, False, False, False, True):
        topics.settle()
        statuses.append(replay(topics.settings, EVERYTHING, force=force).keys() - {ReplayStatus.ALREADY_REPLAYED})
    topics.settle()

    assert statuses == [{ReplayStatus.REPLAYED}] * 3 + [{ReplayStatus.CAPPED}, {ReplayStatus.REPLAYED}]
    assert [headers_of(letter)["clipmill.replays"] for letter in topics.dead_letters()] == ["0", "1", "2", "3", "4"]
    assert all(len(letter.headers()) == len(headers_of(letter)) for letter in topics.dead_letters())


def test_letters_that_cannot_be_replayed_are_counted_and_block_no_other(topics):
    topics.submit(b"deleted", partition=0)
    compressing = topics.producer(**{"compression.type": "zstd"})
    topics.submit(b"x" * (3 << 20), partition=0, key=b"1", producer=compressing)
    for deletion in topics.admin.delete_records([TopicPartition(topics.settings.jobs_topic, 0, 1)]).values():
        deletion.result()
    by_reference = [letter(topics, number, fits=lambda message: not message.value) for number in (0, 1)]
    stray = Message(topics.settings.dead_letters_topic, None, b"no diagnosis")
    post(topics, [*by_reference, stray, letter(topics, 2, topic="another.jobs"), letter(topics, 3)])

    assert replay(topics.settings, EVERYTHING) == {
        ReplayStatus.SOURCE_GONE: 1,
        ReplayStatus.FOREIGN: 2,
        ReplayStatus.REPLAYED: 2,
    }
    assert sorted(len(job.value()) for job in topics.read_all(topics.settings.jobs_topic)) == [36, 3 << 20, 3 << 20]


def test_list_counts_by_code_and_host_and_show_hides_credentials(topics, workers):
    url = "https://me:hush@host.test/a.mp4?v=1&X-Amz-Signature=hush"
    job = json.dumps({"url": url, "metadata": {"mirrors": [url]}}).replace("/", "\\/").replace("&", "\\u0026")
    secret = [("authorization", b"hush")]
    values = [job.encode(), job.encode()[:-1], job[:-1].encode("utf-16-le")]
    post(topics, [letter(topics, n, Code.INVALID_JOB, value=value, headers=secret) for n, value in enumerate(values)])
    post(topics, (letter(topics, number) for number in range(10, 15)))
    replay(topics.settings, LetterFilter(job_ids={"job-10"}))

    assert json.loads(workers.clipmill("dlq", "list", "--json", "--since", "1h").stdout) == [
        {"code": "source_denied", "host": "host-0.test", "waiting": 2, "replayed": 1, "closed": 0},
        {"code": "invalid_job", "host": "(unknown)", "waiting": 2, "replayed": 0, "closed": 0},
        {"code": "source_denied", "host": "host-1.test", "waiting": 2, "replayed": 0, "closed": 0},
        {"code": "invalid_job", "host": "host.test", "waiting": 1, "replayed": 0, "closed": 0},
    ]
    assert workers.clipmill("dlq", "list").stdout.split()[-4:] == ["total", "7", "1", "0"]
    shown = workers.clipmill("dlq", "show", "--code", "invalid_job").stdout
    first, *others = map(json.loads, shown.splitlines())
    assert "hush" not in shown.replace("\\u0000", "")
    assert len(others) == 2
    assert first["job"]["url"] == "https://host.test/a.mp4?v=1"
    assert first["error"] == {"code": "invalid_job", "message": "it failed", "stage": "fetch"}
    assert first["headers"] == ["authorization"]


def test_markers_are_still_read_once_compaction_has_emptied_their_transaction_batches(topics):
    settings = topics.settings
    eager = {"segment.ms": "1", "delete.retention.ms": "0", "min.cleanable.dirty.ratio": "0"}
    topics.create(settings.replays_topic, **{"cleanup.policy": "compact", **eager})
    post(topics, [letter(topics, 0)])
    replay(settings, EVERYTHING)
    with Publisher(settings, f"{settings.group_id}-other") as publisher:
        publisher.publish([Message(settings.replays_topic, b"filler", b"replaced below")])
    rounds = []

    def cleaned_several_times():
        post(topics, [Message(settings.replays_topic, b"filler", b"{}")])
        rounds.append(topics.read_all(settings.replays_topic)[1].offset())
        return len(set(rounds)) > 4

    wait_for(cleaned_several_times)
    assert [*map(read_markers(settings), read_dead_letters(settings))] == [LetterState.REPLAYED]
