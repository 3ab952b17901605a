"""Results are a manifest: their clips go out again, with what they have."""

import json
import re
import shutil
from pathlib import Path

import pytest

from clipmill.errors import ConfigError
from clipmill.pipeline import pipeline
from clipmill.schema.job import Job
from tests.support.campaigns import clipmill, jobs_on, numbered_jobs, publish_results, result, write_jobs
from tests.support.scripted import ScriptedEngine
from tests.support.videos import write_video

SAMPLES = Path(__file__).parents[1] / "samples"
METADATA = {"title": "=x", "camera": {"name": "top"}}
FAILURE = {"schema_version": 1, "url": "s3://clips/f.mp4", "error": {"code": "source_unavailable", "message": "503"}}


def jobs_of(source, *options, stdin=None):
    """The first three."""
    told = clipmill(None, "submit", source, "--dry-run", *options, stdin=stdin).stderr
    return [json.loads(job) for job in re.findall(r"for example: (.*)", told)]


def clip_of(outcome):
    return {name: outcome[name] for name in ("schema_version", "job_id", "url", "start_frame", "end_frame", "metadata")}


@pytest.fixture
def labels(tmp_path):
    """A robot with a second pass, and a person."""
    mood = {key: value for key, value in result("-a", recipe="bbbb").items() if key not in ("caption", "tag")}
    outcomes = [result("-a", metadata=METADATA), result("b", "human", confidence=0.3), mood | {"mood": "Calm."}]
    return write_jobs(tmp_path / "labels.jsonl", outcomes)


@pytest.mark.parametrize("form", ["history", "stdin", "jsonl", "parquet"])
def test_each_clip_goes_out_once_with_its_id_range_metadata_and_answers(labels, tmp_path, form):
    if form in ("jsonl", "parquet"):
        clipmill(None, "export", tmp_path / f"again.{form}", "--from", labels)
        labels = tmp_path / f"again.{form}"
    robot, person = jobs_of("-", stdin=labels.read_text()) if form == "stdin" else jobs_of(labels)
    first = result("-a", metadata=METADATA)
    assert robot == clip_of(first) | {"answers": {"caption": first["caption"], "tag": first["tag"], "mood": "Calm."}}
    assert (person["job_id"], person["answers"]["mood"]) == ("b", None)


def test_the_selection_flags_choose_the_clips_and_the_recipe_is_the_new_one(labels):
    def chosen(*options):
        return [job["job_id"] for job in jobs_of(labels, *options)]

    assert chosen("--where", "tag.primary_category = 'robot' AND mood = 'Calm.'") == ["-a"]
    assert chosen("--max-confidence=0.5", "--recipe=economy") == ["b"]
    assert {job_id for seed in range(5) for job_id in chosen("--limit=1", f"--seed={seed}")} == {"-a", "b"}
    with pytest.raises(ConfigError, match="choose among results"):
        jobs_of("-", "--limit=1", stdin="/a.mp4")


def test_a_csv_export_gives_its_clips_and_any_export_keeps_a_column_when_asked(labels, tmp_path):
    for form in ("csv", "parquet"):
        clipmill(None, "export", tmp_path / f"again.{form}", "--from", labels)
        kept = jobs_of(tmp_path / f"again.{form}", "--column=mood=metadata", "--column=tag.primary_category=metadata")
        assert METADATA | {"mood": "Calm.", "tag.primary_category": "robot"} in [job["metadata"] for job in kept]
    assert clip_of(result("-a", metadata=METADATA)) in jobs_of(tmp_path / "again.csv")


def test_a_sinks_folder_is_a_manifest_and_an_empty_folder_is_not(tmp_path):
    shutil.copytree(SAMPLES / "sink-v1", tmp_path / "sink")
    clipmill(None, "export", tmp_path / "all.jsonl", "--from", tmp_path / "sink")
    assert jobs_of(tmp_path / "sink") == jobs_of(tmp_path / "all.jsonl") != []
    (tmp_path / "empty").mkdir()
    with pytest.raises(ConfigError, match="holds no jobs"):
        jobs_of(tmp_path / "empty")


def test_a_failure_is_a_job_again_except_in_a_later_pass(tmp_path):
    failure = FAILURE | {"job_id": Job(url=FAILURE["url"]).id}
    labels = write_jobs(tmp_path / "labels.jsonl", [failure, result("a")])
    assert [job["job_id"] for job in jobs_of(labels)] == ["a", failure["job_id"]]
    assert [job["job_id"] for job in jobs_of(labels, "--recipe=economy")] == ["a"]


def test_a_template_gives_a_url_its_credentials_back(topics, tmp_path):
    labels = write_jobs(tmp_path / "labels.jsonl", [result("a", url="https://localhost/a.mp4")])
    assert "results hold URLs without credentials" in clipmill(None, "submit", labels, "--dry-run").stderr
    clipmill(topics, "submit", labels, "--url-template={url}?token=hush")
    [job] = jobs_on(topics)
    assert (job["url"], job["job_id"], "metadata" in job) == ("https://localhost/a.mp4?token=hush", "a", False)


def test_a_second_pass_is_sent_although_the_first_had_the_same_ids_and_only_once(topics, tmp_path):
    clipmill(topics, "submit", write_jobs(tmp_path / "jobs.jsonl", numbered_jobs(3)))
    publish_results(topics, result("0"), result("1"), result("2", "human"))
    clipmill(topics, "export", labels := tmp_path / "labels.parquet")
    (extra := tmp_path / "extra.yaml").write_text("tasks: {mood: {prompt: Describe the mood.}}")
    second = ("submit", labels, "--recipe", extra)
    assert "2 sent" in clipmill(topics, *second, "--category=robot").stdout
    assert "0 sent" in clipmill(topics, *second, "--category=robot").stdout
    assert "1 sent" in clipmill(topics, *second, "--only-new").stdout
    assert sorted(job["job_id"] for job in jobs_on(topics) if "answers" in job) == ["0", "1", "2"]


def test_labels_own_output_is_labelled_again_as_the_same_clip(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "create_engine", lambda _: ScriptedEngine())
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "a.mp4", frames=4)
    labels = write_jobs(tmp_path / "labels.jsonl", [result("a", url="a.mp4", end_frame=3, caption="The first.")])
    (tmp_path / "extra.yaml").write_text("tasks: {mood: {prompt: Describe the mood.}}")
    second = clipmill(None, "label", "--jobs", labels, "--recipe=extra.yaml", "--set=decode.processes=1").stdout
    labels.write_text(labels.read_text() + second)
    [job] = jobs_of(labels)
    assert (job["answers"]["caption"], job["answers"]["mood"]) == ("The first.", json.loads(second)["mood"])
