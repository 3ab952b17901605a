"""`label --jobs` reads every form of manifest."""

import json

import pytest

from clipmill.errors import ConfigError
from clipmill.pipeline import pipeline
from tests.support.campaigns import clipmill
from tests.support.scripted import CAPTION, ScriptedEngine
from tests.support.videos import write_video


def test_a_wrong_row_gives_an_error_line_and_the_others_run(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "create_engine", lambda _: ScriptedEngine())
    write_video(tmp_path / "a.mp4", frames=4)
    (tmp_path / "clips.csv").write_text("Path;End Frame;shard\na.mp4;x;1\na.mp4;2.0;007\n", encoding="utf-16")
    run = clipmill(None, "label", "--jobs", tmp_path / "clips.csv", "--column", "path=url", "--set=decode.processes=1")
    failure, result = map(json.loads, run.stdout.splitlines())
    assert (failure["job_id"], failure["error"]["code"]) == ("clips.csv:2", "invalid_job")
    assert (result["end_frame"], result["metadata"], result["caption"]) == (2, {"shard": "007"}, CAPTION)
    assert run.exit_code == 1


def test_an_audit_checks_the_captions_of_a_table_and_names_what_a_row_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "create_engine", lambda _: ScriptedEngine())
    write_video(tmp_path / "a.mp4", frames=4)
    (old := tmp_path / "old.csv").write_text(
        'url,job_id,caption\na.mp4,1,"It moves, slowly. 背景是白色的。"\na.mp4,2,\n'
    )
    run = clipmill(None, "label", "--jobs", old, "--set=recipe=audit", "--set=decode.processes=1")
    result, failure = sorted(map(json.loads, run.stdout.splitlines()), key=lambda outcome: outcome["job_id"])
    assert [claim["text"] for claim in result["details"]["claims"]["caption"]] == [
        "It moves, slowly.",
        "背景是白色的。",
    ]
    assert "metadata.caption, which is missing" in failure["error"]["message"]


@pytest.mark.parametrize("given", [("--jobs", "."), (".",), ("a.mp4",)])
def test_an_audit_takes_the_text_beside_a_video_as_its_caption(tmp_path, monkeypatch, given):
    monkeypatch.setattr(pipeline, "create_engine", lambda _: ScriptedEngine())
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "a.mp4", frames=4)
    (tmp_path / "a.txt").write_text("It moves.\n")
    result = json.loads(clipmill(None, "label", *given, "--recipe=audit", "--set=decode.processes=1").stdout)
    assert [claim["text"] for claim in result["details"]["claims"]["caption"]] == ["It moves."]


@pytest.mark.parametrize("command", [("label", "--jobs"), ("split",)])
@pytest.mark.parametrize(
    "rows",
    [
        "url,caption\n/a.mp4,One.\n/b.mp4,One.\n/a.mp4,Two.\n",
        "url,job_id\n/a.mp4,1\n/b.mp4,2\n/c.mp4,1\n",
        "url\nhttps://localhost/v?token=a\n/b.mp4\nhttps://localhost/v?token=b\n",
    ],
)
def test_two_different_rows_with_one_id_are_refused_before_any_work(monkeypatch, command, rows):
    monkeypatch.setattr(pipeline, "create_engine", lambda _: pytest.fail("the engine was made"))
    with pytest.raises(ConfigError, match=r"line 4: shares the job id \w+ with line 2 but differs"):
        clipmill(None, *command, "-", stdin=rows)


def test_two_urls_that_differ_only_in_a_token_are_refused():
    with pytest.raises(ConfigError, match="two URLs of https://localhost/v differ only in credentials"):
        clipmill(None, "label", "https://localhost/v?token=a", "https://localhost/v?token=b")


@pytest.mark.parametrize(("content", "cause"), [('[{"url": "/a.mp4"},\n{"ur', "line 2"), ("", "holds no jobs")])
def test_a_file_that_is_no_manifest_is_refused_before_the_model_loads(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(pipeline, "create_engine", lambda _: pytest.fail("the engine was made"))
    (tmp_path / "jobs.json").write_text(content)
    with pytest.raises(ConfigError, match=cause):
        clipmill(None, "label", "--jobs", tmp_path / "jobs.json")
