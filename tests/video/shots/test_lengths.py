"""`split --frames` and `pack --frames` agree on each clip's length."""

import json
import random
from fractions import Fraction
from itertools import accumulate, pairwise

import pytest

from clipmill.errors import ConfigError
from clipmill.video.cut import Encoding, cut_clip
from clipmill.video.lengths import fitted, frames_in, pieces
from tests.support.campaigns import clipmill
from tests.support.packing import Played, labelled
from tests.support.reels import film, scene, write_reel
from tests.video.shots.test_find import SplitSettings, find, opened

RATES = [Fraction(24000, 1001), Fraction(25), Fraction(30000, 1001), Fraction(60)]


@pytest.mark.parametrize(("count", "length"), [(48, None), (49, 49), (61, 49), (62, None), (101, 81), (102, None)])
def test_a_clip_gets_the_longest_length_that_it_fills_and_loses_at_most_a_fifth(count, length):
    assert fitted(count, (49, 81)) == length


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("tick", [Fraction(1, 1000), Fraction(1, 90000)])
def test_a_shot_at_a_faster_rate_gives_clips_that_need_no_trimming(rate, tick):
    ticks = [round(number / rate / tick) for number in range(round(rate * 14))]
    found = [*pieces(ticks, tick, (49, 81), Fraction(16))]
    assert [frames_in(ticks, piece.start, piece.stop, tick, Fraction(16)) for piece in found] == [81, 81, 49]
    assert [piece.start for piece in found] == [0, *(piece.stop for piece in found[:-1])]


def test_at_any_timing_pack_takes_each_clip_that_split_gives():
    draw, tick, total = random.Random(0), Fraction(1, 1000), 0
    for _ in range(200):
        gaps = draw.sample([1, 8, 17, 33, 42, 83, 125, 400, 3000], draw.randint(1, 3))
        ticks, fps = [*accumulate(draw.choices(gaps, k=150))], draw.choice([None, Fraction(16), *RATES])
        total += len(found := [*pieces(ticks, tick, lengths := draw.sample([1, 9, 33, 49, 81], 2), fps)])
        assert all(fitted(frames_in(ticks, piece.start, piece.stop, tick, fps), lengths) for piece in found)
        assert all(one.stop <= other.start for one, other in pairwise(found))
    assert total > 1000


@pytest.mark.parametrize(
    ("name", "timing"),
    [
        ("film.mkv", {"fps": RATES[0]}),
        ("ntsc.ts", {"fps": RATES[2]}),
        ("slow.mp4", {"fps": 12}),
        ("phone.mp4", {"times": [*accumulate([0, *[33, 33, 100, 17, 50, 20] * 10])][:60]}),
    ],
)
def test_the_clips_of_real_files_have_exactly_those_frames(tmp_path, name, timing):
    path = write_reel(tmp_path / name, film(scene(0), 60, pan=0.15), **timing)
    found = find(path, settings=SplitSettings(frames=[9, 21], fps=16))
    with opened(path) as video:
        results = [labelled(path, shot.start_frame, shot.end_frame) for shot in found.shots]
        clips = [cut_clip(result, Encoding(fps=Fraction(16), frames=(9, 21)), video) for result in results]
    lengths = [len(Played(clip.data).pixels) for clip in clips]
    assert (lengths[0], {*lengths}) == (21, {9, 21})
    for result, length in zip(results, lengths, strict=True):
        assert abs((result.details.video.end_seconds - result.details.video.start_seconds) * 16 - length) < 1.6
    assert found.seconds["too_short"] < 9 / 16


def test_the_command_takes_the_flags_of_pack(tmp_path):
    path = write_reel(tmp_path / "a.mp4", film(scene(0), 60), fps=RATES[2])
    run = clipmill(None, "split", path, "--frames", "25, 33", "--fps", "30000/1001", "--set", "decode.processes=1")
    jobs = map(json.loads, run.stdout.splitlines())
    assert [(job["start_frame"], job["end_frame"]) for job in jobs] == [(0, 32), (33, 57)]
    for flags, message in ((["--fps", 16], "give those too"), (["--frames", 9, "--min-seconds", 1], "leave out")):
        with pytest.raises(ConfigError, match=message):
            clipmill(None, "split", path, *flags)
