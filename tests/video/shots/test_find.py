from contextlib import closing
from fractions import Fraction

import numpy as np
import pytest

from clipmill.clip import Span
from clipmill.errors import Code, JobError
from clipmill.settings.split import SplitSettings
from clipmill.storage.local import LocalFile
from clipmill.video.shots import FindShots, work
from clipmill.video.shots.found import find_shots
from clipmill.video.video import Video
from tests.support.decoding import ALL, packet_places, sample
from tests.support.reels import blend, film, flat, scene, write_reel
from tests.support.videos import x264

EVERYTHING = SplitSettings(min_seconds=0)
A, B, C = (film(scene(seed), 60, pan=pan) for seed, pan in enumerate((0.15, 0, -0.3)))


def opened(path):
    return closing(Video(LocalFile(path), 10**7))


def find(path, span=None, settings=EVERYTHING):
    with opened(path) as video:
        return FindShots(settings, span or Span())(video)


def ranges(found):
    return [(shot.start_frame, shot.end_frame) for shot in found.shots]


@pytest.fixture
def shots_of(tmp_path):
    return lambda frames: ranges(find(write_reel(tmp_path / "reel.mp4", frames)))


FORMS = {
    "mp4": x264("bframes=3:open-gop=1"),
    "ts": {"fps": Fraction(30000, 1001)},
    "mkv": {"times": [*range(0, 1000, 20), *range(1000, 3000, 100), *range(3000, 3800, 40)]},
    "avi": {"codec": "mpeg4", "fps": 12},
    "webm": {"codec": "libvpx-vp9", "options": {"deadline": "realtime"}, "fps": 60},
    "mov": {"pix_fmt": "yuv422p10le"},
    "gif": {"codec": "gif", "pix_fmt": "rgb8", "fps": 10},
}


@pytest.mark.parametrize("suffix", FORMS)
def test_a_cut_is_exact_in_the_frames_that_a_worker_decodes(tmp_path, suffix):
    path = write_reel(tmp_path / f"reel.{suffix}", A[:31] + B[:26] + flat(7) + C[:26], **FORMS[suffix])
    found = find(path)
    assert ranges(found) == [(0, 30), (31, 56), (64, 89)]
    clip = sample(path, Span(31, 56), ALL)
    assert np.abs(clip.pixels - B[0].astype(int)).mean(axis=(1, 2, 3)).max() < 20
    assert sum(found.seconds.values()) == pytest.approx(sample(path).duration, abs=0.002)


@pytest.mark.parametrize("length", [1, 2, 3, 5])
def test_rapid_cuts_are_all_found(shots_of, length):
    rapid = [rgb for seed in range(10, 15) for rgb in film(scene(seed), length, pan=0.01)]
    assert [start for start, _ in shots_of(A[:20] + rapid + B[:20])] == [0, *range(20, 21 + 5 * length, length)]


def test_flat_colours_are_shots_and_not_black(shots_of):
    colours = [(255, 0, 0), (0, 130, 0), (0, 0, 255), (255, 255, 255), (128, 128, 128)]
    assert shots_of([rgb for colour in colours for rgb in flat(20, colour)]) == [(n, n + 19) for n in range(0, 100, 20)]


@pytest.mark.parametrize("strengths", [[1], [0.5], [1, 1, 1], [0.9, 0.6, 0.3]])
def test_a_flash_is_no_cut(shots_of, strengths):
    lit = [(rgb + (255 - rgb) * share).astype(np.uint8) for rgb, share in zip(C[30:], strengths, strict=False)]
    assert shots_of(C[:30] + lit + C[30 + len(lit) :]) == [(0, 59)]


def test_a_whip_pan_repeated_frames_and_a_freeze_are_no_cuts(shots_of):
    whip = film(scene(4), 24, pan=2.5, view=0.25)
    assert shots_of([whip[0]] * 20 + whip + [whip[-1]] * 20) == [(0, 63)]
    assert shots_of([rgb for rgb in film(scene(4), 20, pan=1) for _ in range(3)]) == [(0, 59)]


@pytest.mark.parametrize("length", [1, 4, 12, 30])
def test_a_dissolve_is_left_out_of_both_shots(shots_of, length):
    (_, end), (start, _) = shots_of(A[:-length] + blend(A[-length:], C[:length]) + C[length:])
    assert 54 - length <= end < 60 - length
    assert 60 <= start <= 65


@pytest.mark.parametrize(("level", "held"), [(0, 0), (0, 10), (255, 1)])
def test_a_fade_is_left_out_of_both_shots(shots_of, level, held):
    fade = blend(A[45:], flat(15, level)) + flat(held, level) + blend(flat(15, level), C[:15])
    (_, end), (start, _) = shots_of(A[:45] + fade + C[15:])
    assert 42 <= end <= 44
    assert 75 <= start - held <= 77


def test_a_video_of_one_frame_or_of_black(shots_of):
    assert (shots_of(A[:1]), shots_of(flat(10))) == ([(0, 0)], [])


def test_short_shots_are_dropped_long_ones_divided_and_every_second_counted(tmp_path):
    path = write_reel(tmp_path / "reel.mkv", A[:20] + B[:19] + flat(5) + C[:59], fps=10)
    found = find(path, settings=SplitSettings(min_seconds=2, max_seconds=2.95))
    assert ranges(found) == [(0, 19), (44, 63), (64, 83), (84, 102)]
    assert found.seconds == {"kept": 7.9, "too_short": 1.9, "transition": 0, "black": 0.5}
    assert [(part.start_frame, part.end_frame, part.outcome) for part in found.dropped] == [
        (20, 38, "too_short"), (39, 43, "black"),
    ]  # fmt: skip
    assert ranges(find(path, settings=SplitSettings(max_seconds="inf"))) == [(0, 19), (44, 102)]


@pytest.fixture(scope="module", params=["mp4", "avi"])
def long_reel(request, tmp_path_factory):
    """At 10 frames a second, with a cut at every 60th of 600 frames."""
    path = tmp_path_factory.mktemp("reels") / f"long.{request.param}"
    return write_reel(path, (A + C) * 5, fps=10, options={"preset": "ultrafast", "g": "50"})


@pytest.mark.parametrize("span", [Span(170, 249), Span(start_seconds=17, end_seconds=25)])
def test_a_range_is_split_in_the_videos_own_frame_numbers(long_reel, span):
    found = find(long_reel, span)
    assert (ranges(found), found.seconds["kept"]) == ([(170, 179), (180, 239), (240, 249)], 8)


def test_a_range_outside_the_video_is_refused(long_reel):
    with pytest.raises(JobError) as caught:
        find(long_reel, Span(start_frame=650))
    assert caught.value.code == Code.RANGE_OUTSIDE_VIDEO


def test_parts_give_the_same_shots_as_the_whole(long_reel, monkeypatch):
    monkeypatch.setattr(work, "BLOCK_FRAMES", 60)
    with opened(long_reel) as video:
        spans = work.divide(Span(), 3, video)
        found = find_shots([work.scan_span(span, video) for span in spans], EVERYTHING)
    assert len(spans) == (3 if long_reel.suffix == ".mp4" else 1)
    assert found == find(long_reel)
    assert ranges(found) == [(start, start + 59) for start in range(0, 600, 60)]


def test_a_damaged_video_is_split_from_its_start(tmp_path):
    path = write_reel(tmp_path / "reel.mp4", A + B + C, **x264("bframes=0"))
    position, size = packet_places(path)[24]
    with path.open("r+b") as file:
        file.seek(position + size // 2)
        file.write(b"\xff" * (size // 2))
    with opened(path) as video:
        assert ranges(FindShots(EVERYTHING)(video))[-2:] == [(60, 119), (120, 179)]
        assert video.fallbacks
