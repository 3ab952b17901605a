import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from clipmill.cli import app
from tests.support.videos import number_of, write_video

NO_FILES = {"CLIPMILL_ENGINE__FAMILY": "qwen3-vl", "CLIPMILL_ENGINE__MODEL": "no/such-model", "HF_HUB_OFFLINE": "1"}


def inspect(*arguments, env=NO_FILES):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments)], env=env, catch_exceptions=False)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("inspect") / "机器人 #1.mp4", 620)


def test_it_shows_and_saves_the_frames_with_no_model_files(video, tmp_path):
    saving = ["--save-frames", tmp_path / "new" / "frames", "--sheet", tmp_path / "sheet.png"]
    report = json.loads(inspect(video, "--start-frame", 300, "--end-frame", 599, "--json", *saving).stdout)
    frames = report["frames"]
    assert (frames["indices"], frames["seconds"][:2]) == (np.linspace(300, 599, 20).round().tolist(), [0, 0.533])
    assert (report["start_frame"], report["end_frame"], report["prompts"]) == (300, 599, None)
    saved = {int(path.stem): np.asarray(Image.open(path)) for path in (tmp_path / "new" / "frames").iterdir()}
    assert {number: number_of(rgb) for number, rgb in saved.items()} == {number: number for number in frames["indices"]}
    assert saved[300].shape == (frames["height"], frames["width"], 3)
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert number_of(np.asarray(sheet)[6:326, 6:326]) == 300


def test_a_long_clip_is_shown_window_by_window_with_times_from_its_start(tmp_path):
    result = inspect(write_video(tmp_path / "long.mp4", 900, fps=1), "--json", "--sheet", tmp_path / "sheet.png")
    report = json.loads(result.stdout)
    assert (report["windows"][0]["start_frame"], report["windows"][-1]["end_frame"]) == (0, 899)
    assert report["frames"]["seconds"] == report["frames"]["indices"]
    assert "windowed" in report["flags"]
    assert "The sheet shows one in" in result.stderr


def test_with_a_processor_it_shows_each_tasks_prompt_with_true_stamps(video, tiny_qwen):
    text = inspect(
        video, "--start-seconds", 10, "--end-seconds", 12, env={"CLIPMILL_ENGINE__MODEL": str(tiny_qwen)}
    ).stdout
    assert "    320     0.667" in text
    assert text.count("<0.3 seconds>") == text.count("<1.6 seconds>") == 2
    assert "Prompt of caption, " in text and "Prompt of tag, " in text and "<|video_pad|>×" in text


def test_a_failure_is_printed_as_label_prints_it_without_credentials(web):
    result = inspect(f"{web.url}/absent.mp4?X-Amz-Signature=secret", "--json")
    failure = json.loads(result.stdout)
    assert (result.exit_code, failure["error"]["code"]) == (1, "source_not_found")
    assert failure["url"] == f"{web.url}/absent.mp4"
    assert "secret" not in result.output


def test_a_range_that_makes_no_sense_is_explained(video):
    result = inspect(video, "--start-frame", 9, "--end-frame", 3)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "end_frame 3 is before start_frame 9" in result.stderr


def test_a_recipe_is_chosen_as_in_label(video):
    assert (
        json.loads(inspect(video, "--end-frame", 9, "--recipe", "economy", "--json").stdout)["recipe"]["name"]
        == "economy"
    )
