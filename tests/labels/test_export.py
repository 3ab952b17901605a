"""One typed row for each clip."""

import csv
import json
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from clipmill.campaign import status_letters
from clipmill.errors import Code, ConfigError, JobError, Stage
from clipmill.kafka import Publisher, Record, topic_offsets
from clipmill.kafka.dlq.letters import dead_letter
from clipmill.schema.failure import Failure
from clipmill.schema.job import Job
from clipmill.schema.result import Result
from tests.support.campaigns import clipmill, publish_results, read_outcomes, result, write_jobs

SAMPLES = Path(__file__).parents[1] / "samples"
UNSAFE = {"primary_category": "unsafe", "sub_tags": {"specific_type": "violence"}}


def write(path, rows):
    clipmill(None, "export", path, "--from", write_jobs(path.with_name("rows.jsonl"), rows))
    return path


def publish_letters(topics, *job_ids):
    error = JobError(Code.ANSWER_INVALID, Stage.CHECK, "the model refused", task="caption")
    jobs = [Job(url="https://u:secret@host/a.mp4", job_id=name, start_frame=5, metadata={"a": 1}) for name in job_ids]
    records = [Record(topics.settings.jobs_topic, 0, 0, 0, None, job.to_json(), []) for job in jobs]
    failures = [Failure.of(job, error, {"tag": UNSAFE}) for job in jobs]
    with Publisher(topics.settings) as publisher:
        topic = topics.settings.dead_letters_topic
        publisher.publish([dead_letter(*pair, topic, lambda _: True) for pair in zip(records, failures, strict=True)])


def test_the_latest_committed_result_wins_before_any_filter(topics, tmp_path):
    publish_results(topics, result("a", "human"), result("a", "ego", recipe="b"), result("a", "ego", model="b"))
    publish_results(topics, result("a", "unsafe"), {"not": "a result"})
    publish_results(topics, result("a", "robot"), result("b"), abort=True)
    run = clipmill(topics, "export", tmp_path / "all.jsonl", "--history")
    assert "3 rows; 1 superseded" in run.stdout
    assert "which is not a result" in run.stderr
    assert [row.tag["primary_category"] for row in read_outcomes(tmp_path / "all.jsonl")] == ["ego", "ego", "unsafe"]
    run = clipmill(topics, "export", tmp_path / "safe.csv", "--without-category", "unsafe", "--without-flag", "typo")
    assert "0 rows; 3 superseded, 1 filtered out" in run.stdout
    assert "no outcome has the flag 'typo'" in run.stderr
    assert "human" not in (tmp_path / "safe.csv").read_text()


@pytest.mark.parametrize("name", ["labels.parquet", "labels.jsonl"])
def test_dead_letters_add_their_partial_answers_unless_the_job_has_a_result(topics, tmp_path, name):
    publish_results(topics, result("mended"))
    publish_letters(topics, "mended", "refused", "refused")
    clipmill(topics, "export", tmp_path / name, "--dead-letters", "--category", "unsafe")
    [failure] = read_outcomes(tmp_path / name)
    assert (failure.job_id, failure.url, failure.error.code) == ("refused", "https://host/a.mp4", "answer_invalid")
    assert (failure.partial_answers, failure.start_frame, failure.metadata) == ({"tag": UNSAFE}, 5, {"a": 1})


def test_an_export_tells_of_open_dead_letters_if_it_can_read_them(topics, tmp_path, monkeypatch):
    def told(*options, **kafka):
        run = clipmill(topics, "export", tmp_path / "labels.jsonl", *options, **kafka)
        assert run.exit_code == 0
        return run.stderr

    publish_results(topics, result("a"))
    assert "dlq list" not in told()
    publish_letters(topics, "refused")
    assert "1 job has an open dead letter instead of a result; `clipmill dlq list`" in told()
    assert "dlq list" not in told("--dead-letters")
    assert "dlq list" not in told(dead_letters_topic="absent")
    with monkeypatch.context() as patch:
        patch.setattr(status_letters, "SAMPLE_OFFSETS", 0)
        assert "up to " in told()
    clipmill(topics, "dlq", "replay", "--code=answer_invalid")
    assert "dlq list" not in told()


def test_a_failed_export_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "out").mkdir()
    old = write(tmp_path / "old.csv", [result("a")]).rename(tmp_path / "out" / "labels.csv").read_bytes()
    source = write_jobs(tmp_path / "rows.jsonl", [result(str(n), caption="=" * 50_000) for n in range(40)])
    command = [sys.executable, "-m", "clipmill", "export", tmp_path / "out" / "labels.csv", "--from", source]
    run = subprocess.run(["prlimit", "--fsize=1000000", *command], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (2, f"clipmill: cannot write {tmp_path}/out/labels.csv: File too large\n")
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == {"labels.csv": old}


def test_a_compacted_topic_is_not_taken_for_whole(topics, tmp_path):
    topics.create(name := f"{topics.settings.results_topic}-lossy", **{"cleanup.policy": "compact"})
    with pytest.raises(ConfigError, match=r"is compacted, .* Give --partial"):
        clipmill(topics, "export", tmp_path / "labels.jsonl", results_topic=name)


def test_a_topic_that_retention_has_cut_is_refused_and_the_old_export_stays(topics, tmp_path):
    publish_results(topics, *map(result, "abcdefgh"))
    clipmill(topics, "export", out := tmp_path / "labels.jsonl")
    held = topic_offsets(topics.settings, topic := topics.settings.results_topic)
    number = max(held, key=lambda partition: len(held[partition]))
    admin = AdminClient({"bootstrap.servers": topics.settings.bootstrap_servers})
    [deleted] = admin.delete_records([TopicPartition(topic, number, 1)]).values()
    deleted.result(60)
    manifest = write_jobs(tmp_path / "jobs.jsonl", [{"url": "/a.mp4"}])
    for command in ["export", out], ["reconcile", manifest], ["report", "--out", tmp_path / "report.html"]:
        with pytest.raises(ConfigError, match=r"has deleted 1 of the \d+ offsets .* Give --partial"):
            clipmill(topics, *command)
    assert len(read_outcomes(out)) == 8
    assert "7 rows" in clipmill(topics, "export", out, "--partial").stdout


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1, 2**60], pa.int64()),
        ([1, 0.5], pa.float64()),
        (["007", "1e5"], pa.string()),
        ([True, False], pa.bool_()),
        ([[], ["a"]], pa.list_(pa.string())),
        ([[1], [0.5]], pa.list_(pa.float64())),
        ([7, "7"], pa.string()),
        ([True, 1], pa.string()),
        ([2**60 + 1, 0.5], pa.string()),
        ([2**70], pa.string()),
        ([2**64 - 1, 5], pa.string()),
        ([{"Title": 1}, {"title": 2}], pa.string()),
        ([{}, "text"], pa.string()),
        ([[{"a": 1}], [None]], pa.string()),
        ([{"a.b": 1}, {"a": {"b": 2}}, 3], pa.string()),
    ],
)
def test_a_column_takes_the_type_that_holds_every_value(tmp_path, values, kind):
    rows = [result(str(n), metadata={"x": value}) for n, value in enumerate(values)]
    path = write(tmp_path / "labels.parquet", rows)
    assert pq.read_schema(path).field("metadata.x").type == kind
    assert list(read_outcomes(path)) == [Result.model_validate(row) for row in rows]


@pytest.mark.parametrize("order", [1, -1])
def test_a_dot_in_one_rows_key_leaves_no_column_that_would_miss_that_row(tmp_path, order):
    rows = [result("a", metadata={"shard": 7}), result("b", metadata={"shard": 7, "clip.score": 1})][::order]
    path = write(tmp_path / "labels.parquet", rows)
    assert [name for name in pq.read_schema(path).names if name.startswith("metadata")] == ["metadata"]
    assert [row.metadata for row in read_outcomes(path)] == [row["metadata"] for row in rows]


def test_metadata_with_endless_keys_stays_one_column(tmp_path):
    rows = [result(str(number), metadata={f"key{number}": number, "last": 1}) for number in range(300)]
    path = write(tmp_path / "labels.parquet", rows)
    assert [name for name in pq.read_schema(path).names if name.startswith("metadata")] == ["metadata"]
    assert [row.metadata for row in read_outcomes(path)] == [row["metadata"] for row in rows]


@pytest.mark.parametrize(
    ("caption", "cell"),
    [
        *[(text, "'" + text) for text in ("=1+1", "+1", "- a list", "@SUM(A1)", "\t1", " =1", "＝1")],
        ("a sign;=1+1", "a sign;'=1+1"),
        ("a;+;=1", "a;'+;'=1"),
        ('红色, "a"; b = c\n- d', '红色, "a"; b = c\n- d'),
    ],
)
def test_text_never_becomes_a_spreadsheet_formula(tmp_path, caption, cell):
    path = write(tmp_path / "labels.csv", [result("a", caption=caption, metadata={"n": -1})])
    with path.open(encoding="utf-8-sig", newline="") as file:
        [row] = csv.DictReader(file)
    assert (row["caption"], row["metadata.n"], row["details.frames.indices"]) == (cell, "-1", "[7, 22]")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig", "cp1251"])
def test_results_that_were_saved_again_are_read_rightly_or_refused(tmp_path, encoding):
    row = result("a", caption="Робот поднимает чашку со стола и ставит её на полку.")
    (path := tmp_path / "labels.jsonl").write_text(json.dumps(row, ensure_ascii=False) + "\n", encoding, newline="\r\n")
    with nullcontext() if "utf" in encoding else pytest.raises(ConfigError, match="not UTF-8"):
        assert read_outcomes(path) == [Result(**row)]


def test_exports_of_version_1_can_be_read_and_are_still_what_is_written(tmp_path):
    labelled, failed = read_outcomes(SAMPLES / "export-v1.parquet")
    assert [labelled, failed] == list(read_outcomes(SAMPLES / "export-v1.jsonl"))
    assert (labelled.caption, failed.partial_answers) == ("A robot arm lifts a cup.", {"tag": UNSAFE})
    first = json.loads((SAMPLES / "export-v1.jsonl").read_text().splitlines()[0])
    written = write(tmp_path / "labels.csv", [first])
    assert written.read_text().splitlines() == (SAMPLES / "export-v1.csv").read_text().splitlines()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("job_id,url\n", "line 1 is not a JSON object"),
        ('\n{"url": "/a"}', "line 2 is not a result"),
        (json.dumps(result("a", deep="X")).replace('"X"', "[" * 500 + "]" * 500), "line 1 is nested more than 200"),
        (json.dumps(result("a", deep="X")).replace('"X"', "[" * 10**6 + "]" * 10**6), "line 1 is nested more than 200"),
        (json.dumps(result("a", schema_version=2)), "line 1 is not a result or a failure .schema_version"),
        ('{"schema_version":1,"jo', "line 1 is cut off; finish the file with `label --resume`"),
    ],
    ids=lambda value: value[:30],
)
def test_a_file_of_something_else_is_refused_by_its_line(tmp_path, content, cause):
    (tmp_path / "file").write_text(content)
    with pytest.raises(ConfigError, match=cause):
        list(read_outcomes(tmp_path / "file"))
