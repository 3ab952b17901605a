"""The public API."""

import subprocess
import sys

import pytest
from confluent_kafka import TopicPartition

import clipmill
from clipmill import Client, ClipmillError, Job
from clipmill.kafka import read_topic
from clipmill.kafka.cancellations import read_cancellations
from clipmill.kafka.client.records import SUBMISSION_HEADER
from clipmill.kafka.recipes import read_recipes
from clipmill.schema.parse import parse_job
from tests.support.campaigns import clipmill as run
from tests.support.campaigns import jobs_on, publish_results, result


@pytest.fixture
def client(topics, monkeypatch):
    for name, value in topics.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("CLIPMILL_KAFKA__BOOTSTRAP_SERVERS")
    with Client(topics.settings.bootstrap_servers) as client:
        yield client


def test_the_package_loads_kafka_only_for_the_client_and_nothing_heavy_at_all():
    script = """
import sys, clipmill
assert not {"kafka", "clipmill.client"} & sys.modules.keys()
from clipmill import *
print(*{"torch", "transformers", "av", "numpy", "pyarrow", "duckdb"} & sys.modules.keys())
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"
    assert not hasattr(clipmill, "Worker")


def test_jobs_arrive_and_a_refused_one_does_not_spoil_the_client(client, topics):
    assert client.submit(Job(url="/a.mp4", start_frame=3)) == 1
    with pytest.raises(ClipmillError, match="too large for the topic"):
        client.submit(Job(url="/b.mp4", metadata={"x": "x" * (2 << 20)}))
    assert client.submit(Job(url="/c.mp4", job_id=str(number)) for number in range(2)) == 2
    assert sorted(job["url"] for job in jobs_on(topics)) == ["/a.mp4", "/c.mp4", "/c.mp4"]


def test_following_gives_each_committed_result_once(client, topics):
    publish_results(topics, result("a"))
    following = client.results(follow=True)
    assert next(following).job_id == "a"
    publish_results(topics, result("aborted"), abort=True)
    publish_results(topics, result("b"))
    assert next(following).job_id == "b"
    assert [found.job_id for found in client.results()] == ["a", "b"]


def test_jobs_take_a_name_a_recipe_and_urgency_and_can_be_cancelled(client, topics, tmp_path):
    (recipe := tmp_path / "trial.yaml").write_text("tasks: {mood: {prompt: Name the mood.}}")
    assert client.submit(Job(url="/a.mp4"), name="trial", recipe=recipe, urgent=True) == 1
    [job] = read_topic(topics.settings, topics.settings.urgent_topic)
    assert job.header(SUBMISSION_HEADER) == "trial"
    assert [*read_recipes(topics.settings).find(parse_job(job.value).recipe).tasks] == ["mood"]
    with pytest.raises(ClipmillError, match="unknown task 'caption'"):
        client.submit(Job(url="/a.mp4", tasks=["caption"]), recipe="trial")
    client.cancel("trial")
    assert read_cancellations(topics.settings)["trial"].covers(job)
    with pytest.raises(ClipmillError, match="no job has the submission name 'trail'"):
        client.cancel("trail")


def test_the_client_is_never_short_of_outcomes_in_silence(topics, client):
    names = topics.settings

    def delete(topic, before):
        [deleting] = topics.admin.delete_records([TopicPartition(topic, 0, before)]).values()
        deleting.result()

    topics.submit(*map(result, "abc"), topic=names.results_topic, partition=0)
    following = client.results(follow=True)
    assert [next(following).job_id for _ in "abc"] == [*"abc"]
    topics.submit(*map(result, "def"), topic=names.results_topic, partition=0)
    delete(names.results_topic, 5)
    for results, gone in (following, 2), (client.results(), 5):
        with pytest.raises(ClipmillError, match=f"^{gone} offsets of .* were deleted.*partial=True"):
            next(results)
    assert [each.job_id for each in client.results(partial=True)] == ["f"]

    topics.submit(b"x", b"y", topic=names.dead_letters_topic, partition=0)
    delete(names.dead_letters_topic, 1)
    with pytest.raises(ClipmillError, match="deleted 1 of the 2 offsets"):
        client.failures()
    assert len(list(client.failures(partial=True))) == 1
    assert "deleted 1 of the 2 offsets" in run(topics, "dlq", "list").stderr
