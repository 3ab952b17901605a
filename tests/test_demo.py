"""The demo's own steps, with a scripted engine in place of its model."""

import os
import subprocess
import sys

import pytest

from devtools.demo import SAMPLES
from devtools.places import ROOT
from tests.support.videos import write_video


def demo(environment):
    if not SAMPLES.exists():
        pytest.skip("the sample clips are not installed; `make test` fetches them")
    command = [sys.executable, "-m", "devtools.demo", "--engine", "transformers"]
    run = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return " ".join(run.stdout.split())


@pytest.mark.usefixtures("broker")
def test_the_demo_labels_dead_letters_and_replays(remote_engine):
    before, _, after = demo(remote_engine).partition("Replayed 1 to")
    assert before.count("caption: A red square") == 2
    assert "carphone: dead letter source_not_found" in before
    assert "carphone: frames 0 to 119, 4 of them seen caption: A red square" in after


def test_without_docker_or_java_it_labels_the_users_video_and_says_why(remote_engine, tmp_path):
    video = write_video(tmp_path / "my clip.mp4")
    said = demo(remote_engine | {"PATH": str(tmp_path), "VIDEO": str(video)})
    assert "neither was found. So this runs `clipmill label`" in said
    assert "my clip.mp4: frames 0 to 29" in said
