import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from clipmill.schema.parse import parse_job
from tests.support.reels import film, flat, scene, write_reel


def clipmill(folder, *arguments, stdin=None):
    command = [sys.executable, "-m", "clipmill", *arguments]
    return subprocess.run(command, cwd=folder, input=stdin, capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its reel has a pan of 3 s, 1 s of black, a shot of 1 s and a still of 5 s."""
    folder = tmp_path_factory.mktemp("footage")
    frames = film(scene(1), 30, pan=0.3) + flat(10) + film(scene(2), 10) + film(scene(3), 50)
    write_reel(folder / "视频 #1.mp4", frames, fps=10)
    return folder


def test_it_prints_a_manifest_and_accounts_for_every_second(folder, tmp_path):
    run = clipmill(folder, "split", "视频 #1.mp4", "--max-seconds", "3", "--sheet", tmp_path / "cuts.png")
    jobs = [parse_job(line.encode()) for line in run.stdout.splitlines()]
    assert [(job.start_frame, job.end_frame, job.metadata) for job in jobs] == [
        (0, 29, {"shot": 0, "camera_motion": "pan_right"}),
        (50, 74, {"shot": 1, "camera_motion": "static"}),
        (75, 99, {"shot": 2, "camera_motion": "static"}),
    ]
    assert ({job.url for job in jobs}, run.returncode) == ({str(folder / "视频 #1.mp4")}, 0)
    summary = "3 shots from 1 video, 10.00 s: 8.00 s kept, 1.00 s too short, 0.00 s transition, 1.00 s black"
    assert run.stderr.splitlines()[-1] == summary
    assert "3 would go to" in clipmill(tmp_path, "submit", "-", "--dry-run", stdin=run.stdout).stdout

    last = np.asarray(Image.open(tmp_path / "cuts.png").crop((658, 6, 978, 198)).resize((160, 96)), int)
    assert np.abs(last - film(scene(1), 30, pan=0.3)[-1]).mean() < 10
    dropped = np.asarray(Image.open(tmp_path / "cuts.png").crop((6, 222, 326, 414)).resize((160, 96)), int)
    assert np.abs(dropped - film(scene(2), 1)[0]).mean() < 10


def test_a_bad_video_or_row_stops_no_other(folder, tmp_path):
    (tmp_path / "text.mp4").write_text("no video")
    video = folder / "视频 #1.mp4"
    (tmp_path / "list.csv").write_text(f"url,start_seconds,title\ntext.mp4,,a\n{video},-1,b\n{video},4.5,c\n")
    run = clipmill(tmp_path, "split", "list.csv", folder, "--min-seconds", "0")
    jobs = [json.loads(line) for line in run.stdout.splitlines()]
    starts = [(job["start_frame"], job["metadata"].get("title")) for job in jobs]
    assert (starts, run.returncode) == ([(45, "c"), (50, "c"), (0, None), (40, None), (50, None)], 1)
    assert "list.csv, line 3: invalid_job" in run.stderr
    assert "text.mp4: video_unreadable" in run.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["a.mp4", "--max-seconds", "0"], "split.max_seconds: Input should be greater than 0"),
        (["a.mp4", "--sheet", "absent/cuts.png"], "a folder that exists"),
        (["."], "no videos in ."),
    ],
)
def test_a_mistake_is_refused_before_any_work(tmp_path, arguments, complaint):
    run = clipmill(tmp_path, "split", *arguments)
    assert (run.returncode, run.stdout) == (2, "")
    assert complaint in run.stderr
