import json
import os
import subprocess
import sys

import pytest

from tests.support.schemas import published
from tests.support.videos import write_video


def label(folder, environment, *arguments, stdin=None):
    command = [sys.executable, "-m", "clipmill", "label", *arguments]
    return subprocess.run(
        command, cwd=folder, env=os.environ | environment, input=stdin, capture_output=True, text=True
    )


def test_stdout_has_one_line_per_job_and_a_failure_makes_the_status_1(tmp_path, remote_engine):
    write_video(tmp_path / "视频 #1.mp4")
    run = label(tmp_path, remote_engine, "视频 #1.mp4", "absent.mp4", "--start-frame", "10", "--task", "tag")
    outcomes = {outcome["url"]: outcome for outcome in map(json.loads, run.stdout.splitlines())}
    result, failure = outcomes["视频 #1.mp4"], outcomes["absent.mp4"]
    published("result").validate(result)
    published("failure").validate(failure)
    assert (result["start_frame"], result["end_frame"], "caption" in result) == (10, 29, False)
    assert (failure["error"]["code"], run.returncode) == ("source_not_found", 1)


def test_a_mistake_in_the_settings_is_one_line_without_a_traceback(tmp_path):
    run = label(tmp_path, {"CLIPMILL_RECIPE": "defualt"}, "a.mp4")
    assert (run.returncode, run.stdout) == (2, "")
    assert (
        run.stderr
        == "clipmill: recipe 'defualt' is no file, nor one of the built-in audit, default, economy, embed, verified\n"
    )


@pytest.mark.parametrize(
    ("arguments", "code"), [(["absent.mp4"], "source_not_found"), (["a.mp4", "--task", "tga"], "unknown_task")]
)
def test_a_mistyped_path_or_task_is_found_without_loading_the_model(tmp_path, arguments, code):
    write_video(tmp_path / "a.mp4")
    run = label(tmp_path, {"CLIPMILL_ENGINE__MODEL": str(tmp_path / "no-model")}, *arguments)
    assert (json.loads(run.stdout)["error"]["code"], run.returncode) == (code, 1)


def test_the_recipe_is_read_once_so_it_may_come_from_a_pipe(tmp_path, remote_engine):
    write_video(tmp_path / "a.mp4")
    recipe = "name: piped\ntasks: {caption: {prompt: 'Describe {title}.'}}"
    run = label(tmp_path, remote_engine, "a.mp4", "--recipe", "/dev/stdin", stdin=recipe)
    assert json.loads(run.stdout)["details"]["recipe"]["name"] == "piped"
    assert run.stderr.count("prompts have no placeholders") == 1
