"""Copies of a clip are told from other takes before the same fixed camera."""

import pickle
from contextlib import closing

import numpy as np
import pytest

from clipmill.clip import Span
from clipmill.storage.local import LocalFile
from clipmill.video.cut import likeness, same_footage
from clipmill.video.video import Video
from tests.support.decoding import ffmpeg
from tests.support.reels import film, scene, write_reel


def likeness_of(path, span=None):
    with closing(Video(LocalFile(path), 1 << 26)) as video:
        return pickle.loads(pickle.dumps(likeness(span or Span(), video)))


def take(path, right=0, down=0, side=8, colour=(220, 30, 30), wait=0):
    frames = [film(scene(1), 1, size=(320, 192))[0]] * 40
    for at in range(40):
        top, left = 40 + down * max(at - wait, 0), 40 + right * max(at - wait, 0)
        frames[at] = frames[at].copy()
        frames[at][top : top + side, left : left + side] = colour
    return write_reel(path, frames, fps=20, options={"preset": "ultrafast"})


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return take(tmp_path_factory.mktemp("take") / "a.mp4", right=3)


@pytest.mark.parametrize(
    "other", [{"down": 3}, {"right": 2}, {"right": 3, "wait": 10}, {"right": 3, "colour": (30, 30, 220)}, {"side": 0}]
)
def test_another_take_is_not_a_copy(tmp_path, original, other):
    assert not same_footage(likeness_of(original), likeness_of(take(tmp_path / "b.mp4", **other)))


@pytest.mark.parametrize("how", ["-s 160x96 -crf 32", "-s 480x288 -c:v mpeg4 -q:v 8", "-vf fps=8", "-vf fps=30"])
def test_a_scaled_or_encoded_copy_is_one(tmp_path, original, how):
    ffmpeg("-i", original, *how.split(), tmp_path / "b.mp4")
    assert same_footage(likeness_of(original), likeness_of(tmp_path / "b.mp4"))


def test_only_the_clips_own_frames_count(tmp_path, original):
    ffmpeg("-i", original, "-vf", "trim=start_frame=20,setpts=PTS-STARTPTS", tmp_path / "b.mp4")
    end = likeness_of(tmp_path / "b.mp4")
    assert same_footage(likeness_of(original, Span(20, 39)), end)
    assert not same_footage(likeness_of(original, Span(0, 19)), end)
    assert np.array_equal(*likeness_of(original, Span(5, 5))[:2])
