"""`label` takes folders and samples, and goes on where it stopped."""

import fcntl
import json

import pytest

from clipmill import Job
from clipmill.errors import ConfigError
from clipmill.manifests.sample import Sample, submitted_id
from clipmill.pipeline import pipeline
from tests.support.campaigns import clipmill
from tests.support.scripted import ScriptedEngine
from tests.support.videos import write_video


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "videos/day 2").mkdir(parents=True)
    for name in ("a.mp4", "b.mp4", "day 2/视频.mp4"):
        write_video(tmp_path / "videos" / name, frames=4)
    (tmp_path / "videos/notes.txt").touch()
    return tmp_path / "videos"


@pytest.fixture
def label(monkeypatch):
    monkeypatch.setattr(pipeline, "create_engine", lambda _: ScriptedEngine())
    return lambda *arguments: clipmill(None, "label", *arguments, "--set=decode.processes=1")


def names(text):
    return sorted(json.loads(line)["url"].rpartition("/")[2] for line in text.splitlines())


def test_a_resume_labels_only_the_cut_line_and_the_failure(folder, label, tmp_path):
    out = tmp_path / "labels.jsonl"
    (folder / "late.mp4").write_bytes(b"not a video" * 100)
    first = label(folder, "--out", out, "--resume")
    assert (first.exit_code, first.stdout) == (1, "")
    assert "3 labelled, 1 failed (1 video_unreadable) in" in first.stderr
    lines = {json.loads(line)["url"].rpartition("/")[2]: line for line in out.read_bytes().splitlines(keepends=True)}
    kept, cut = lines["a.mp4"] + lines["b.mp4"], lines["视频.mp4"]
    out.write_bytes(lines["late.mp4"] + kept + cut[: cut.index("频".encode()) + 1])
    write_video(folder / "late.mp4", frames=4)

    second = label(folder, "--out", out, "--resume")
    assert second.exit_code == 0
    assert "2 labelled in" in second.stderr
    assert "2 were done before" in second.stderr
    assert out.read_bytes().startswith(kept)
    assert names(out.read_text()) == sorted(lines)

    whole = out.read_bytes()
    out.write_bytes(whole.rstrip())
    assert "0 labelled" in label(folder, "--out", out, "--resume").stderr
    assert out.read_bytes() == whole
    for options, cause in [([], "give --resume"), (["--resume", "--recipe=economy"], "has the recipe default")]:
        with pytest.raises(ConfigError, match=cause):
            label(folder, "--out", out, *options)
    with out.open() as held, pytest.raises(ConfigError, match="another run is writing"):
        fcntl.flock(held, fcntl.LOCK_EX)
        label(folder, "--out", out, "--resume")
    assert out.read_bytes() == whole


def test_a_resume_tells_the_recipes_of_one_clip_apart(folder, label, tmp_path):
    (manifest := folder / "trial.csv").write_text("url,recipe\na.mp4,\na.mp4,economy\n")
    arguments = ("--jobs", manifest, "--column=recipe=recipe", "--out", out := tmp_path / "labels.jsonl", "--resume")

    def by_recipe():
        return sorted((json.loads(line)["details"]["recipe"]["name"], line) for line in out.read_text().splitlines())

    label(*arguments)
    out.write_text(kept := by_recipe()[1][1])
    assert "1 were done before" in label(*arguments).stderr
    assert [(name, line == kept) for name, line in by_recipe()] == [("default", False), ("economy", True)]


@pytest.mark.parametrize("content", ["url\n/a.mp4\n", '{"url": "/a.mp4"}', '{"schema_version":1,"url":"/a.mp4"}'])
def test_a_file_that_label_did_not_write_is_left_alone(folder, label, tmp_path, content):
    (out := tmp_path / "jobs.txt").write_text(content)
    with pytest.raises(ConfigError, match="line 1 is no output"):
        label(folder, "--out", out, "--resume")
    assert out.read_text() == content


def test_label_and_submit_draw_the_same_sample(folder, label, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "clips.csv").write_text("url,job_id\n" + "a.mp4,\nb.mp4,\nday 2/视频.mp4,\n")
    drawn = Sample(1, seed=5).draw((Job(url=str(path)) for path in folder.rglob("*.mp4")), submitted_id)
    assert names(label("--jobs=clips.csv", "--sample=1", "--seed=5").stdout) == names(drawn[0].to_json().decode())


def test_a_sample_is_even_and_follows_only_its_seed():
    jobs = [Job(url=f"/{number}.mp4", start_frame=number) for number in range(2000)]
    drawn = Sample(200).draw(jobs, submitted_id)
    assert len(drawn) == 200
    assert Sample(200).draw([*reversed(jobs), *jobs], submitted_id) == drawn[::-1]
    assert all(job in drawn for job in Sample(20).draw(jobs, submitted_id))
    assert 80 < sum(job.start_frame < 1000 for job in drawn) < 120
    assert sum(job in drawn for job in Sample(200, seed=1).draw(jobs, submitted_id)) < 40
    assert Sample(5).draw(jobs[:3], submitted_id) == jobs[:3]
