from fractions import Fraction

import numpy as np
import pytest
from PIL import ImageFilter

from clipmill.clip import Span
from clipmill.video.image.measure import Meter, join_measurements
from clipmill.video.image.perceptual_hash import BITS, NEAR_DUPLICATE_BITS, distance
from tests.support.decoding import ffmpeg, sample
from tests.support.reels import film, flat, scene, write_reel
from tests.support.videos import Take, write_video


def measure(frames):
    meter = Meter()
    for rgb in frames:
        meter.see(rgb)
    return meter.measurements()


def test_black_and_still_frames_are_counted():
    measured = measure(flat(5) + film(scene(1), 2, pan=0.3))
    assert (measured.black_share, measured.still_share, measured.border_share) == (0.7143, 0.6667, 0)


def view(seed, crop="320:240:0:0"):
    blobs = f"color=gray:s=24x18:r=4,format=yuv444p,noise=c0s=100:c1s=40:c2s=40:all_seed={seed},trim=end_frame=1"
    return f"{blobs},scale=640:480,loop=-1:1,crop={crop}"


def lamps(size, colour, side):
    return f"color=0x06060a:s={size}:r=4" + "".join(f",drawbox={x}:{x}:{side}:{side}:{colour}:fill" for x in (41, 150))


def fog(speed, contrast):
    return f"{view(1, f'320:240:{speed}*t:0')},gblur=sigma=12,lutyuv=y=150+(val-128)*{contrast}:u=128:v=128"


@pytest.mark.parametrize(
    ("graph", "black", "still"),
    [
        (view(4, "320:240:40*t:0") + ",format=rgb24,lutrgb=r=0:g=val/20:b=40+val/3", 0, 0),
        (view(4, "320:240:40*t:0") + ",format=rgb24,lutrgb=r=20+val/6:g=0:b=0", 0, 0),
        (view(4, "320:240:4*t:0") + ",format=rgb24,lutrgb=r=0:g=0:b=30+val/8", 0, 0),
        (view(4) + ",format=rgb24,lutrgb=r=0:g=0:b=30+val/4,format=yuv420p,noise=alls=6:allf=t", 0, 1),
        (lamps("320x240", "0xffe0a0", 4) + "[a];color=white:s=4x4:r=4[b];[a][b]overlay=30+80*t:200", 0, 0),
        (lamps("960x540", "red", 4), 0, 1),
        (lamps("320x240", "blue", 6) + ",noise=alls=6:allf=t", 0, 1),
        (fog(8, 0.3), 0, 0),
        (fog(3, 0.15) + ",noise=alls=4:allf=t", 0, 0),
        (fog(0, 0.3) + ",noise=alls=8:allf=t", 0, 1),
        *((f"color=black:s=320x240:r=4,noise=alls={grain}:allf=t", 1, 1) for grain in (6, 12, 20)),
        *((f"{view(1)},noise=alls={grain}:allf=t", 0, 1) for grain in (6, 14)),
    ],
)
def test_dark_or_faint_footage_is_neither_black_nor_still_and_grain_is_no_picture(tmp_path, graph, black, still):
    ffmpeg("-filter_complex", graph, "-t", 3, "-pix_fmt", "yuv420p", "-preset", "veryfast", "-g", 5, tmp_path / "a.mp4")
    clip = sample(tmp_path / "a.mp4", planner=Take(6))
    measured = clip.measurements
    assert (measured.black_share, measured.still_share, measured.border_share) == (black, still, 0)
    assert clip.flags == (("black_frames",) if black else ("frozen_frames",) if still else ())


@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_flat_clip_has_nothing_to_measure(level, count):
    measured = measure(flat(count, level))
    assert (measured.motion, measured.sharpness, measured.border_share, measured.hash) == (0, 0, 0, "0" * (BITS // 4))
    assert (measured.brightness, measured.black_share) == (level / 255, level == 0)


def test_borders_are_measured_and_do_not_darken_the_picture():
    frames = film(scene(1), 4, pan=0.2)
    bare, boxed = measure(frames), measure([np.pad(rgb, ((16, 16), (0, 0), (0, 0))) for rgb in frames])
    assert boxed.border_share == 0.25
    assert (boxed.brightness, boxed.motion) == pytest.approx((bare.brightness, bare.motion), abs=0.002)


def test_a_picture_of_one_thin_line_is_measured():
    rgb = np.zeros((128, 256, 3), np.uint8)
    rgb[:, 100] = 255
    assert measure([rgb, rgb]).still_share == 1


def test_more_blur_is_less_sharp_and_a_faster_pan_is_more_motion():
    blurred = [scene(1).filter(ImageFilter.GaussianBlur(radius)) for radius in (0, 2, 6)]
    sharp, soft, softest = (measure(film(one, 2, size=(640, 360), view=0.9)).sharpness for one in blurred)
    assert sharp > 1.3 * soft > 1.3 * softest
    still, slow, fast = (measure(film(scene(1), 4, pan=pan)).motion for pan in (0, 0.02, 0.3))
    assert 0 == still < slow < fast


def test_the_frame_size_hardly_matters():
    small, large = (measure(film(scene(1), 4, pan=0.1, size=size)) for size in ((480, 270), (1280, 720)))
    assert small.model_dump(exclude={"hash"}) == pytest.approx(large.model_dump(exclude={"hash"}), abs=0.02)


def test_the_hash_survives_encoding_and_scaling(tmp_path):
    for pan in (0, 0.2):
        good = write_reel(tmp_path / "good.mp4", film(scene(1), 30, pan, size=(320, 192)))
        poor = write_reel(tmp_path / "poor.avi", film(scene(1), 30, pan), codec="mpeg4")
        assert distance(sample(good).measurements.hash, sample(poor).measurements.hash) <= NEAR_DUPLICATE_BITS


def test_the_hash_tells_two_actions_before_one_background_apart():
    def walk(places):
        frames = [rgb.copy() for rgb in film(scene(1), len(places))]
        for rgb, left in zip(frames, places, strict=True):
            rgb[30:70, left : left + 16] = 250
        return measure(frames).hash

    assert distance(walk(range(10, 130, 20)), walk(range(110, 0, -20))) > 2 * NEAR_DUPLICATE_BITS


def test_every_window_counts_in_a_long_clips_measurements():
    black, one, other = measure(flat(4)), *(measure(film(scene(seed), 4, pan=0.2)) for seed in (1, 2))
    assert join_measurements([black, one, one, one]).black_share == 0.25
    assert join_measurements([one, one]) == one
    assert distance(join_measurements([one, one]).hash, join_measurements([one, other]).hash) > NEAR_DUPLICATE_BITS


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi"])
@pytest.mark.parametrize("windows", [1, 2])
def test_a_clip_describes_its_source(tmp_path, suffix, windows):
    path = write_video(tmp_path / f"v.{suffix}", 40, fps=Fraction(30000, 1001), width=96)
    video = sample(path, Span(15, 24), Take(2, 32, 32, windows)).video
    assert (video.width, video.height, video.fps, video.codec) == (96, 64, 29.97, "h264")
    assert (video.start_seconds, video.end_seconds) == pytest.approx((0.5005, 0.8342), abs=0.001)


def test_a_varying_frame_rate_is_the_clips_own_average(tmp_path):
    path = write_video(tmp_path / "v.mkv", times=[*range(0, 400, 20), *range(400, 1400, 100)])
    assert [sample(path, span).video.fps for span in (Span(0, 9), Span(20, 27))] == [50, 10]
