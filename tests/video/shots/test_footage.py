"""Kinds of footage that mislead a detector of cuts."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.support.reels import blend, film, flat, scene, write_reel
from tests.video.shots.test_find import A, B, C, find, ranges

THREE = [(0, 19), (20, 39), (40, 59)]


@pytest.fixture
def shots_of(tmp_path):
    quick = {"preset": "veryfast"}
    return lambda frames, fps=30: ranges(find(write_reel(tmp_path / "reel.mp4", frames, fps=fps, options=quick)))


def written(*lines, on="white", ink="black", frames=20):
    """Each line is its top and its text."""
    picture = Image.new("RGB", (320, 192), on) if isinstance(on, str) else on.resize((320, 192))
    for top, text in lines:
        ImageDraw.Draw(picture).text((20, top), text, ink, font_size=18)
    return [np.asarray(picture)] * frames


@pytest.mark.parametrize("repeats", [4, 6, 12, 30])
def test_repeated_frames_are_one_shot_and_still_end_at_a_cut(shots_of, repeats):
    turning = [film(scene(4).rotate(7 * step), 1)[0] for step in range(6)]
    frames = [rgb for rgb in turning + C[:30:10] for _ in range(repeats)]
    assert shots_of(frames) == [(0, 6 * repeats - 1), (6 * repeats, 9 * repeats - 1)]


def tiles(seed, count=6, method=Image.Resampling.NEAREST):
    colours = np.random.default_rng(seed).integers(30, 255, (count, count, 3), np.uint8)
    return np.asarray(Image.fromarray(colours).resize((64, 64), method))


@pytest.mark.parametrize(("length", "fps"), [(8, 30), (3, 25), (15, 30), (1, 1)])
@pytest.mark.parametrize("look", [{}, {"count": 4, "method": Image.Resampling.BICUBIC}])
def test_each_still_of_a_montage_is_a_shot(shots_of, look, length, fps):
    frames = [rgb for seed in range(70) for rgb in [tiles(seed, **look)] * length]
    assert shots_of(frames, fps) == [(start, start + length - 1) for start in range(0, 70 * length, length)]


def test_each_flat_colour_of_a_slideshow_is_a_shot(shots_of):
    frames = [rgb for colour in [(255, 0, 0), (0, 130, 0), (0, 0, 255)] * 3 for rgb in flat(1, colour)]
    assert shots_of(frames, fps=1) == [(at, at) for at in range(9)]


@pytest.mark.parametrize(("repeats", "fps"), [(15, 30), (12, 24), (8, 25)])
def test_action_in_repeated_noisy_frames_is_one_shot(shots_of, repeats, fps):
    random, frames = np.random.default_rng(0), []
    for rgb in film(scene(4), 8, pan=0.5):
        picture, (left, top) = Image.fromarray(rgb), random.integers(0, (110, 50))
        ImageDraw.Draw(picture).ellipse((left, top, left + 40, top + 40), "red")
        frames += [(picture + random.normal(0, 2, rgb.shape)).clip(0, 255).astype(np.uint8) for _ in range(repeats)]
    assert shots_of(frames, fps) == [(0, 8 * repeats - 1)]


@pytest.mark.parametrize(("canvas", "top", "left"), [(255, 20, 20), (0, 130, 200), (scene(9), 70, 120)])
def test_cuts_are_found_in_a_picture_on_a_canvas(shots_of, canvas, top, left):
    ground = np.full((240, 400, 3), canvas, np.uint8) if isinstance(canvas, int) else canvas.resize((400, 240))
    frames = np.stack([ground] * 60)
    frames[:, top : top + 96, left : left + 160] = A[:20] + B[:20] + C[:20]
    assert shots_of(frames) == THREE


@pytest.mark.parametrize("colours", [{}, {"on": "navy", "ink": "white"}])
def test_each_slide_is_a_shot(shots_of, colours):
    texts = [
        ("Apples in September", "Pears in October"),
        ("Keep the cellar cool", "Check crates"),
        ("Tuesday", "Friday"),
    ]
    slides = (written((10, "Harvest"), (50, one), (90, other), **colours) for one, other in texts)
    frames = [rgb for slide in slides for rgb in slide]
    assert shots_of(frames) == THREE
    assert shots_of(frames[::10], fps=1) == [(0, 1), (2, 3), (4, 5)]


@pytest.mark.parametrize("size", [15, 18, 24])
def test_slides_of_soft_text_are_shots(shots_of, size):
    def slide(text):
        picture = Image.new("RGB", (512, 288), "black")
        ImageDraw.Draw(picture).text((40, 14), text, "yellow", font_size=size, spacing=0.7 * size)
        return [np.asarray(picture.reduce(2))] * 20

    texts = [
        "Open data\nSeven stone market\nReview the budget",
        "Winter\nGarden team\nEarly result",
        "North\nSmall model\nPrice",
    ]
    assert shots_of([rgb for text in texts for rgb in slide(text)]) == THREE


@pytest.mark.parametrize("on", ["white", scene(5)])
def test_a_pointer_a_subtitle_or_a_new_line_is_no_cut(shots_of, on):
    more = [[], [(160, "We pick them by hand")], [(140, "and store them"), (160, "until spring")], [(60, "Pears")]]
    more += [[(100, "X")], [(40, "          X")]]
    frames = [rgb for lines in more for rgb in written((20, "Apples in September"), *lines, on=on)]
    assert shots_of(frames) == [(0, 119)]


@pytest.mark.parametrize("height", [16, 24])
def test_a_subtitle_on_a_black_band_is_no_cut(shots_of, height):
    frames, [band] = np.array(B), written((0, "We pick them"), on="black", ink="white", frames=1)
    frames[20:40, 92 - height : 92, 16:144] = band[4 : 4 + height, 10:138]
    assert shots_of(frames) == [(0, 59)]


@pytest.mark.parametrize("part", [np.s_[:48], np.s_[:, 110:], np.s_[20:60, 30:90]])
def test_a_flash_on_a_part_of_the_frame_is_no_cut(shots_of, part):
    frames = np.array(C)
    for rgb in frames[30:32]:
        rgb[part] += ((255 - rgb[part]) * 0.8).astype(np.uint8)
    assert shots_of(frames) == [(0, 59)]


@pytest.mark.parametrize("share", [0.1, 0.2, 0.5, 0.85])
def test_a_blended_frame_at_a_cut_is_in_neither_shot(shots_of, share):
    mixed = (A[20] * (1 - share) + C[0] * share).astype(np.uint8)
    assert shots_of([*A[:20], mixed, *C[1:20]]) == [(0, 19), (21, 39)]


@pytest.mark.parametrize("seed", [4, 5, 6])
def test_blurred_action_is_no_transition(shots_of, seed):
    wide, moments = np.asarray(scene(seed))[:96], np.arange(56 * 8) / 8
    lefts = (150 - 150 * np.cos(np.pi * np.clip((moments - 20) / 16, 0, 1))).astype(int).reshape(-1, 8)
    frames = [np.mean([wide[:, left : left + 160] for left in some], axis=0).astype(np.uint8) for some in lefts]
    assert shots_of(frames) == [(0, 55)]
    assert len(shots_of(frames[:20] + blend(frames[:16], frames[40:]) + frames[40:])) == 2


@pytest.mark.parametrize("seed", [4, 5, 6])
@pytest.mark.parametrize(("zoom", "length"), [(2, 10), (3, 14)])
def test_a_sudden_zoom_is_no_transition(shots_of, seed, zoom, length):
    zooming = film(scene(seed), length, zoom=zoom, view=0.3)
    assert shots_of(zooming[:1] * 20 + zooming + zooming[-1:] * 20) == [(0, 39 + length)]


def test_a_night_and_deep_blue_are_not_black(shots_of):
    night = flat(1, 7)[0].copy()
    night[40:42, 30:32] = night[70:72, 100:102] = (255, 224, 160)
    assert shots_of([night] * 20) == shots_of(flat(20, (0, 0, 36))) == [(0, 19)]
