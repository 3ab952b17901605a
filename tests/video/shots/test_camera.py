from contextlib import closing

import cv2
import numpy as np
import pytest

from clipmill.settings.split import SplitSettings
from clipmill.storage.local import LocalFile
from clipmill.video.shots import FindShots
from clipmill.video.video import Video
from tests.support.reels import HEIGHT, MOVES, WIDTH, film, flat, scene, write_reel

PICTURE = scene(1)


@pytest.fixture
def motion_of(tmp_path):
    def motion(frames, **options):
        with closing(Video(LocalFile(write_reel(tmp_path / "v.mp4", frames, fps=12, **options)), 10**7)) as video:
            [shot] = FindShots(SplitSettings(min_seconds=0))(video).shots
        return shot.camera_motion

    return motion


@pytest.mark.parametrize("name", MOVES)
def test_each_move_is_named_whatever_the_subject_does(motion_of, name):
    frames = [rgb.copy() for rgb in film(PICTURE, 24, **{key: 0.2 * sign for key, sign in MOVES[name].items()})]
    [subject] = film(scene(2), 1, size=(40, 50), view=0.1)
    for at, rgb in enumerate(frames):
        rgb[30:80, 20 + 3 * at : 60 + 3 * at] = subject
    assert motion_of([np.pad(rgb, ((12, 12), (0, 0), (0, 0))) for rgb in frames]) == name


def test_a_background_that_stirs_does_not_hide_the_move(motion_of):
    random, frames = np.random.default_rng(0), film(PICTURE, 24, pan=0.2)
    grid = np.dstack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT)))
    shifts = (cv2.resize(random.normal(0, 0.7, (6, 8, 2)), (WIDTH, HEIGHT)) for _ in frames)
    stirred = [
        cv2.remap(rgb, (grid + shift).astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        for rgb, shift in zip(frames, shifts, strict=True)
    ]
    assert motion_of(stirred) == "pan_right"


def test_something_small_that_moves_before_black_is_no_pan_and_no_transition(motion_of):
    [logo], frames = film(scene(2), 1, size=(40, 30), view=0.1), [rgb.copy() for rgb in flat(24)]
    for at, rgb in enumerate(frames):
        rgb[30:60, 20 + at : 60 + at] = logo
    assert motion_of(frames) is None


def test_the_direction_is_that_of_the_upright_picture(motion_of):
    lying = [np.ascontiguousarray(np.rot90(rgb, -1)) for rgb in film(PICTURE, 24, pan=0.2)]
    assert motion_of(lying, prepare=lambda stream: stream.set_display_rotation(90)) == "pan_right"


def test_it_abstains_when_no_one_move_holds_or_nothing_can_be_tracked(motion_of):
    there = film(PICTURE, 18, pan=0.2)
    unsure = (there + there[::-1], film(PICTURE, 24, pan=0.2, tilt=0.2), flat(24, 128), there[:3])
    assert [motion_of(frames) for frames in unsure] == [None] * 4
