"""The demo's own steps, with a scripted engine in place of its model."""

import json
import os
import subprocess
import sys
from contextlib import closing

import pytest

from devtools.demo import PLANTED, SAMPLES
from devtools.places import ROOT
from tests.support.chat_server import ChatServer, completion, verdict
from tests.support.reels import film, scene, write_reel
from tests.support.scripted import CAPTION

CAUGHT = f"support 0.90: A large cartoon rabbit is on a grassy hill. support 0.10: {PLANTED} flags: unsupported_claim"


@pytest.fixture
def engine(remote_engine):
    """Believes every claim but the planted one."""

    def answer(body):
        return verdict(0.1 if PLANTED in json.dumps(body) else 0.9) if body.get("top_logprobs") else completion(CAPTION)

    with closing(ChatServer()) as server:
        server.answer = answer
        yield remote_engine | {"CLIPMILL_ENGINE__BASE_URL": f"{server.address}/v1"}


def demo(environment, folder):
    if not SAMPLES.exists():
        pytest.skip("the sample clips are not installed; `make test` fetches them")
    command = [sys.executable, "-m", "devtools.demo", "--engine", "transformers", "--report", folder / "report.html"]
    run = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.endswith(f"{(folder / 'report.html').as_uri()}\n")
    assert "shot-1: caption, light\n  shot-2: caption, light\n  shot-3: caption, light\n" in run.stdout
    page = (folder / "report.html").read_text()
    assert PLANTED in page and "shot-3" in page and page.count("data:image/") >= 4
    return " ".join(run.stdout.split())


@pytest.mark.usefixtures("broker")
def test_the_demo_captions_each_shot_catches_the_planted_sentence_and_replays_a_dead_letter(engine, tmp_path):
    before, _, after = demo(engine, tmp_path).partition("Replayed 1 to")
    for shot in ("shot-1: frames 0 to 59", "shot-2: frames 60 to 120", "shot-3: frames 121 to 175"):
        assert f"{shot}, 4 of them seen caption: A red square" in before
    assert CAUGHT in before
    assert "carphone: dead letter source_not_found" in before
    assert "carphone: frames 0 to 119, 4 of them seen caption: A red square" in after


def test_without_docker_or_java_it_labels_the_users_video_and_says_why(engine, tmp_path):
    video = write_reel(tmp_path / "my clip.mp4", [frame for seed in range(4) for frame in film(scene(seed), 20)])
    said = demo(engine | {"PATH": str(tmp_path), "VIDEO": str(video)}, tmp_path)
    assert "neither was found. So this runs `clipmill label`" in said
    assert "takes the first 3" in said and "shot-3: frames 40 to 59" in said and "shot-4" not in said
    assert CAUGHT in said
