"""Whatever happens to `submit`, each job reaches the topic once, or the user is told why not."""

import json
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from confluent_kafka import OFFSET_END, TopicPartition

from clipmill.errors import ConfigError
from clipmill.kafka import BrokerError, Message, Publisher, submissions
from clipmill.kafka.client.records import SUBMISSION_HEADER
from clipmill.kafka.recipes import read_recipes
from clipmill.kafka.submissions import Submission
from clipmill.manifests.sample import Sample
from clipmill.recipes import load_recipe
from clipmill.schema.result import SplitResult
from tests.support.campaigns import clipmill, jobs_on, numbered_jobs, publish, publish_results, result, write_jobs
from tests.support.topics import headers_of, wait_for

# Sends ten jobs a transaction, and dies just before or just after the second commit.
KILLED = """
import os, signal, sys
from clipmill.cli import main
from clipmill.kafka import submissions
from clipmill.kafka.client.internals import Producer
submissions._JOBS_A_BATCH, when, commit, commits = 10, sys.argv.pop(), Producer.commit, []
def trapped(*arguments):
    commits.append(1)
    if len(commits) < 2 or when == "after":
        commit(*arguments)
    if len(commits) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
Producer.commit = trapped
main()
"""


def ids_on(topics):
    return sorted(int(job["job_id"]) for job in jobs_on(topics))


def interrupt(topics, monkeypatch, *arguments, **options):
    """Ten jobs get through."""
    publish = Publisher.publish

    def then_fail(*arguments):
        publish(*arguments)
        raise BrokerError("the broker has gone")

    with monkeypatch.context() as patch, pytest.raises(BrokerError, match="The same command resumes it"):
        patch.setattr(submissions, "_JOBS_A_BATCH", 10)
        patch.setattr(Publisher, "publish", then_fail)
        clipmill(topics, "submit", *arguments, **options)


@pytest.mark.parametrize(("when", "left"), [("before", 25), ("after", 15)])
def test_a_killed_submission_resumes_without_doubling(topics, tmp_path, when, left):
    manifest = write_jobs(tmp_path / "jobs.jsonl", numbered_jobs(35))
    environment = {**os.environ, **topics.environment, "TMPDIR": str(tmp_path)}
    killed = subprocess.run([sys.executable, "-c", KILLED, "submit", manifest, when], env=environment, timeout=240)
    assert killed.returncode == -signal.SIGKILL
    resumed = clipmill(topics, "submit", "-", stdin=manifest.read_text())
    assert f"35 rows: {left} sent" in resumed.stdout
    assert ids_on(topics) == [*range(35)]
    assert json.loads(clipmill(topics, "status", "--json").stdout)["pending"] == 35


def test_a_finished_manifest_goes_again_only_when_asked(topics, tmp_path, monkeypatch):
    manifest = write_jobs(tmp_path / "jobs.jsonl", numbered_jobs(15))
    clipmill(topics, "submit", manifest)
    second = clipmill(topics, "submit", manifest)
    assert "0 sent" in second.stdout
    assert "--again" in second.stderr
    interrupt(topics, monkeypatch, manifest, "--again")
    assert "rows: 5 sent" in clipmill(topics, "submit", manifest, "--again").stdout
    assert ids_on(topics) == sorted([*range(15)] * 2)


def test_a_changed_manifest_is_no_resume_and_doubles_nothing(topics, tmp_path, monkeypatch):
    manifest = write_jobs(tmp_path / "jobs.jsonl", numbered_jobs(25, start=5))
    interrupt(topics, monkeypatch, manifest)
    write_jobs(manifest, numbered_jobs(30))
    with pytest.raises(ConfigError, match="has changed since it was submitted, and 10 of its 30"):
        clipmill(topics, "submit", manifest)
    interrupt(topics, monkeypatch, manifest, "--only-new")
    assert "rows: 10 sent" in clipmill(topics, "submit", manifest).stdout
    assert ids_on(topics) == [*range(30)]


def test_a_resume_doubles_nothing_that_another_manifest_has_sent_meanwhile(topics, tmp_path, monkeypatch):
    manifest = write_jobs(tmp_path / "jobs.jsonl", numbered_jobs(25))
    interrupt(topics, monkeypatch, manifest)
    clipmill(topics, "submit", write_jobs(tmp_path / "missing.jsonl", numbered_jobs(22, start=10)))
    with pytest.raises(ConfigError, match="before another submission, and 12 of its 15"):
        clipmill(topics, "submit", manifest)
    assert "rows: 3 sent" in clipmill(topics, "submit", manifest, "--only-new").stdout
    assert ids_on(topics) == [*range(25)]


@pytest.mark.parametrize(("count", "options"), [(5, []), (4, ["--only-new"])], ids=["renamed", "nothing new"])
def test_a_manifest_that_sent_nothing_is_known_when_it_has_grown(topics, tmp_path, count, options):
    clipmill(topics, "submit", write_jobs(tmp_path / "a.jsonl", numbered_jobs(5)))
    assert (
        "0 sent" in clipmill(topics, "submit", write_jobs(tmp_path / "b.jsonl", numbered_jobs(count)), *options).stdout
    )
    with pytest.raises(ConfigError, match="has changed since it was submitted, and 5 of its 6"):
        clipmill(topics, "submit", write_jobs(tmp_path / "b.jsonl", numbered_jobs(6)))


def expire(topics, topic, partitions=3):
    ends = [TopicPartition(topic, number, OFFSET_END) for number in range(partitions)]
    for deletion in topics.admin.delete_records(ends).values():
        deletion.result()


def test_jobs_that_have_expired_are_known_by_their_outcomes(topics, tmp_path):
    manifest, settings = write_jobs(tmp_path / "jobs.jsonl", numbered_jobs(5)), topics.settings
    clipmill(topics, "submit", manifest)
    publish_results(topics, result("0"), result("1"), result("2"))
    place = {"job_id": "3", "source.topic": settings.jobs_topic, "source.partition": "0", "source.offset": "0"}
    headers = [(f"clipmill.{name}", value.encode()) for name, value in place.items()]
    publish(settings, [Message(settings.dead_letters_topic, None, b'{"url": "s3://clips/3.mp4"}', headers)])
    expire(topics, settings.jobs_topic)
    assert "1 sent" in clipmill(topics, "submit", manifest, "--only-new").stdout
    with pytest.raises(ConfigError, match="5 of its 7 jobs to send are on the topic already or have an outcome"):
        clipmill(topics, "submit", write_jobs(manifest, numbered_jobs(7)))
    clipmill(topics, "submit", manifest, "--only-new")
    assert ids_on(topics) == [4, 5, 6]

    expire(topics, settings.results_topic, 1)
    with pytest.raises(ConfigError, match=r"some jobs have expired, and Kafka lacks outcomes.*--partial"):
        clipmill(topics, "submit", write_jobs(manifest, numbered_jobs(8)), "--only-new")
    assert ids_on(topics) == [4, 5, 6]
    assert "4 sent" in clipmill(topics, "submit", manifest, "--only-new", "--partial").stdout


def test_an_expired_trial_counts_only_for_its_own_recipe(topics, tmp_path):
    clipmill(topics, "submit", write_jobs(tmp_path / "a.jsonl", numbered_jobs(2)), "--recipe=economy", "--name=trial")
    made = {"recipe": {"name": "economy", "hash": load_recipe("economy").hash}, "submission": "trial"}
    publish_results(topics, *(result(n, details=result(n)["details"] | made) for n in "01"))
    expire(topics, topics.settings.jobs_topic)
    manifest = write_jobs(tmp_path / "b.jsonl", numbered_jobs(3))
    assert "1 sent" in clipmill(topics, "submit", manifest, "--recipe=economy", "--only-new").stdout
    assert "3 sent" in clipmill(topics, "submit", manifest, "--only-new").stdout


def test_a_video_that_has_expired_is_known_by_its_shots(topics, tmp_path):
    manifest, splitter = write_jobs(tmp_path / "videos.jsonl", numbered_jobs(2)), topics.settings.splitter
    clipmill(topics, "submit", manifest, "--split")
    split = SplitResult(job_id="0", url="s3://clips/0.mp4", shots=[], seconds={})
    publish(topics.settings, [Message(splitter.results_topic, None, split.to_json())])
    expire(topics, splitter.jobs_topic)
    assert (
        "2 sent" in clipmill(topics, "submit", write_jobs(manifest, numbered_jobs(3)), "--split", "--only-new").stdout
    )


def test_a_topic_that_was_made_anew_is_no_resume(topics, tmp_path):
    manifest, name = write_jobs(tmp_path / "jobs.jsonl", numbered_jobs(3)), topics.settings.jobs_topic
    clipmill(topics, "submit", manifest)
    topics.admin.delete_topics([name])[name].result()
    wait_for(lambda: name not in topics.admin.list_topics(timeout=30).topics)
    with pytest.raises(ConfigError, match="give --partitions N"):
        clipmill(topics, "submit", manifest)
    assert "3 sent" in clipmill(topics, "submit", manifest, "--partitions", 2).stdout
    assert ids_on(topics) == [0, 1, 2]


def test_nothing_is_sent_if_the_last_row_of_standard_input_is_wrong(topics):
    rows = "url,job_id,end_frame\n/a.mp4,0,\n/b.mp4,1,\n/a.mp4,0,\n/c.mp4,1,\n/d.mp4,2,x\n"
    with pytest.raises(ConfigError, match="2 of 5 rows are wrong, so nothing was sent"):
        clipmill(topics, "submit", "-", stdin=rows)
    assert jobs_on(topics) == []
    run = clipmill(topics, "submit", "-", "--skip-invalid", stdin=rows, delivery="at-least-once")
    assert run.stdout.endswith("1 repeated, 2 wrong\n")
    for told in ("line 4: repeats line 2", "line 5: shares the job id 1 with line 3", "line 6: end_frame is 'x'"):
        assert told in run.stderr
    assert sorted(job["url"] for job in jobs_on(topics)) == ["/a.mp4", "/b.mp4"]


def test_two_captions_of_one_clip_need_an_id_each():
    run = clipmill(None, "submit", "-", "--dry-run", "--skip-invalid", stdin="url,caption\n/a.mp4,One.\n/a.mp4,Two.\n")
    assert re.search(r"line 3: shares the job id \w+ with line 2 but differs", run.stderr)
    assert run.stdout.endswith("1 wrong\n")


def test_a_dry_run_needs_no_broker_and_shows_no_credentials():
    rows = "https://user:secret@host/a.mp4?X-Amz-Signature=secret\n"
    run = clipmill(None, "submit", "-", "--dry-run", stdin=rows)
    assert run.stdout == "1 row: 1 would go to clipmill.jobs\n"
    assert "https://host/a.mp4" in run.stderr
    assert "secret" not in run.stderr


@pytest.mark.parametrize(
    ("rows", "cause"),
    [("url,note\n", "holds no jobs"), (json.dumps({"url": "/a.mp4", "x": "x" * (1 << 20)}), "1 of 1 rows are wrong")],
    ids=["empty", "too large"],
)
def test_a_manifest_with_nothing_to_send_is_an_error(rows, cause):
    with pytest.raises(ConfigError, match=cause):
        clipmill(None, "submit", "-", "--dry-run", "--skip-invalid", stdin=rows)


def test_keys_keep_a_videos_clips_together_and_spread_a_long_video(topics, tmp_path):
    clips = {"/short.mp4": 20, "/long.mp4": 900}
    jobs = [{"url": url, "start_frame": n} for n in range(900) for url, count in clips.items() if n < count]
    clipmill(topics, "submit", write_jobs(tmp_path / "jobs.jsonl", jobs))
    places = Counter((json.loads(m.value())["url"], m.partition()) for m in topics.read_all(topics.settings.jobs_topic))
    assert [count for (url, _), count in places.items() if url == "/short.mp4"] == [20]
    assert all(150 < places["/long.mp4", partition] < 450 for partition in range(3))


def test_a_key_holds_at_most_32_clips_however_the_batches_fall(monkeypatch):
    monkeypatch.setattr(submissions, "_JOBS_A_BATCH", 10)
    batches = submissions.job_batches((("/a.mp4", str(n).encode()) for n in range(200)), "jobs")
    assert max(Counter(message.key for batch in batches for message in batch).values()) <= 32


def test_the_stored_progress_of_version_1_resumes(topics, tmp_path):
    sample = Submission.model_validate_json((Path(__file__).parents[1] / "samples/submission-v1.json").read_bytes())
    sample.topic_id = submissions.jobs_topic_id(topics.settings)
    submissions.create_submissions_topic(topics.settings)
    with Publisher(topics.settings, "sample") as publisher:
        submissions.publish_batch(publisher, [], sample, topics.settings)
    clipmill(topics, "submit", write_jobs(tmp_path / "jobs.jsonl", numbered_jobs(5)))
    assert ids_on(topics) == [3, 4]


def names_on(topics, topic):
    return Counter(headers_of(message).get(SUBMISSION_HEADER) for message in topics.read_all(topic))


def test_a_resumed_submission_keeps_its_made_up_name(topics, tmp_path, monkeypatch):
    manifest = write_jobs(tmp_path / "my clips.jsonl", numbered_jobs(15))
    interrupt(topics, monkeypatch, manifest)
    [listed] = json.loads(clipmill(topics, "status", "--json").stdout)["submissions"]
    assert (listed["name"][:9], listed["pending"], listed["unsent"]) == ("my-clips-", 10, 5)
    monkeypatch.setattr("clipmill.campaign.submit._made_up_name", lambda *_: "later")
    assert f"named {listed['name']}" in clipmill(topics, "submit", manifest).stderr
    assert names_on(topics, topics.settings.jobs_topic) == {listed["name"]: 15}


def test_a_trial_is_a_sample_with_a_published_recipe_and_the_rest_can_follow(topics, tmp_path):
    manifest, settings = write_jobs(tmp_path / "jobs.jsonl", numbered_jobs(20)), topics.settings
    (recipe := tmp_path / "trial.yaml").write_text("extends: economy\ntasks: {caption: {prompt: Say what moves.}}")
    run = clipmill(topics, "submit", manifest, "--sample=5", "--recipe", recipe, "--urgent", "--name=试验 1")
    assert run.stdout == f"20 rows: 5 sent to {settings.urgent_topic}, 15 outside the sample\n"
    assert names_on(topics, settings.urgent_topic) == {"试验 1": 5}
    trial = [json.loads(message.value()) for message in topics.read_all(settings.urgent_topic)]
    assert {job["job_id"] for job in trial} == set(Sample(5).draw(map(str, range(20)), str))
    assert {read_recipes(settings).find(job["recipe"]).tasks["caption"].prompt for job in trial} == {"Say what moves."}

    with pytest.raises(ConfigError, match="5 of its 20 jobs to send are on the topic already"):
        clipmill(topics, "submit", manifest, "--recipe=trial")
    assert "15 sent" in clipmill(topics, "submit", manifest, "--recipe=trial", "--only-new").stdout
    assert "20 sent" in clipmill(topics, "submit", manifest, "--recipe=economy", "--only-new").stdout
    assert Counter(job["recipe"] for job in jobs_on(topics)) == {trial[0]["recipe"]: 15, "economy": 20}
    with pytest.raises(ConfigError, match="the nearest known one is 'trial'"):
        clipmill(topics, "submit", manifest, "--recipe=trail")


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--name=a\nb", "cannot name a submission"),
        ("--name=", "cannot name a submission"),
        ("--recipe=absent.yaml", "is no file"),
        ("--recipe=economy", "1 of 1 rows are wrong"),
    ],
)
def test_a_wrong_name_recipe_or_task_is_refused_before_anything_is_sent(option, cause):
    with pytest.raises(ConfigError, match=cause):
        clipmill(None, "submit", "-", "--dry-run", option, stdin='{"url": "/a.mp4", "tasks": ["motion"]}')
