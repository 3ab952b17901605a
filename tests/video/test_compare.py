"""Copies of a clip are told from other takes before the same fixed camera."""

import pickle
from contextlib import closing
from functools import partial

import pytest

from clipmill.storage.local import LocalFile
from clipmill.video.compare import Copy, compare, moments_of
from clipmill.video.video import Video
from tests.support.copies import STAMP, copy_of, take
from tests.support.packing import labelled, patterned
from tests.support.videos import write_video

PLAIN = Copy(stamped=0, cropped=0)


def compared(one, other):
    """Each is a path, or the arguments of `labelled`."""

    def run(work, clip):
        result = labelled(*clip) if isinstance(clip, tuple) else labelled(clip)
        with closing(Video(LocalFile(result.url), 1 << 26)) as video:
            return pickle.loads(pickle.dumps(work(result, video)))

    return run(partial(compare, [run(moments_of, one)]), other)[0]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return take(tmp_path_factory.mktemp("take") / "a.mp4", right=3)


@pytest.mark.parametrize(
    "other", [{"down": 3}, {"right": 2}, {"right": 3, "wait": 10}, {"right": 3, "colour": (30, 30, 220)}, {"side": 0}]
)
def test_another_take_is_not_a_copy(tmp_path, original, other):
    other = take(tmp_path / "b.mp4", **other)
    assert compared(original, other) is compared(other, original) is None


def test_nor_is_a_still_scene_with_one_thing_more_or_a_thing_elsewhere_on_a_plain_wall(tmp_path):
    assert compared(take(tmp_path / "a.mp4", side=0), take(tmp_path / "b.mp4", side=20)) is None
    walls = [take(tmp_path / f"{top}.mp4", right=3, top=top, seed=None) for top in (40, 48)]
    assert compared(*walls) is None
    assert compared(walls[0], copy_of(walls[0], "scale=160:96")) == PLAIN


@pytest.mark.parametrize("how", ["-s 160x96 -crf 32", "-s 480x288 -c:v mpeg4 -q:v 8", "-vf fps=8", "-vf fps=30"])
def test_a_scaled_or_encoded_copy_is_one(original, how):
    assert compared(copy_of(original, "null", *how.split()), original) == PLAIN


@pytest.mark.parametrize(
    ("how", "found"),
    [
        ("hflip", PLAIN),
        ("crop=288:172:0:20", Copy(0, 1)),
        ("pad=448:192:64:0", PLAIN),
        ("trim=0.3:1.9,setpts=PTS-STARTPTS", PLAIN),
        (STAMP, Copy(1, 0)),
        (f"hflip,crop=288:172,trim=0.4,setpts=PTS-STARTPTS,{STAMP},pad=352:172:32:0", Copy(1, 1)),
    ],
)
def test_an_edited_copy_is_one_and_its_flaws_are_told(original, how, found):
    assert compared(copy := copy_of(original, how), original) == found
    assert compared(original, copy) == (-found.stamped, -found.cropped)


def test_a_short_clip_that_changes_fast_has_no_flaw_beside_itself(tmp_path):
    path = write_video(tmp_path / "a.mp4", 6, paint=patterned(0))
    assert compared(path, path) == PLAIN


def test_only_the_clips_own_frames_count(original):
    end = copy_of(original, "trim=start_frame=20,setpts=PTS-STARTPTS")
    assert compared((original, 20, 39), end) == compared((original, 5, 5), (original, 5, 5)) == PLAIN
    assert compared((original, 0, 19), end) is compared(original, end) is None
