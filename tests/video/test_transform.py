"""Frames are upright, in display proportions and in true colour."""

from fractions import Fraction

import numpy as np
import pytest

from clipmill.clip import Span
from tests.support.decoding import ALL, ffmpeg, ffmpeg_frames, numbers, sample
from tests.support.videos import Take, write_video

ORANGE = (220, 120, 30)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_and_mirroring_are_those_of_the_ffmpeg_program(tmp_path, degrees, mirrored):
    path = write_video(tmp_path / "a.mp4", 3, width=96, prepare=lambda s: s.set_display_rotation(degrees, mirrored))
    size = (64, 96) if degrees % 180 else (96, 64)
    assert np.abs(sample(path, planner=ALL).pixels - ffmpeg_frames(path, *size).astype(int)).mean() < 3


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.h264"])
def test_wide_pixels_make_a_wide_picture(tmp_path, name):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert sample(write_video(tmp_path / name, 3, prepare=widen)).pixels.shape[1:3] == (64, 96)


def test_the_containers_proportions_win_over_the_streams(tmp_path):
    ffmpeg("-i", write_video(tmp_path / "a.mp4", 3), "-c", "copy", "-aspect", "2:1", tmp_path / "wide.mkv")
    assert sample(tmp_path / "wide.mkv").pixels.shape[1:3] == (64, 128)


@pytest.mark.parametrize(
    ("size", "matrix", "levels", "tags"),
    [
        ("64x64", "bt709", "tv", ["-colorspace", "bt709"]),
        ("64x64", "bt709", "pc", ["-colorspace", "bt709", "-color_range", "pc"]),
        ("64x64", "bt2020", "tv", ["-colorspace", "bt2020nc"]),
        ("64x64", "bt601", "tv", []),
        ("1280x720", "bt709", "tv", []),
        ("1280x720", "bt601", "tv", ["-colorspace", "smpte170m"]),
    ],
)
@pytest.mark.parametrize("name", ["a.mp4", "a.webm"])
def test_colours_come_back_as_they_went_in(tmp_path, name, size, matrix, levels, tags):
    colour = f"color=0x{bytes(ORANGE).hex()}:size={size}:duration=0.04,format=rgb24"
    convert = f"scale=out_color_matrix={matrix}:out_range={levels},format=yuv420p,setparams=colorspace=unknown"
    ffmpeg("-f", "lavfi", "-i", colour, "-vf", convert, *tags, tmp_path / name)
    centre = sample(tmp_path / name, planner=Take(1, 32, 32)).pixels[0, 16, 16]
    assert centre.tolist() == pytest.approx(ORANGE, abs=2)


@pytest.mark.parametrize("side", [32, 64, 352])
def test_scaling_does_not_darken_a_picture(tmp_path, side):
    path = write_video(tmp_path / "a.mp4", 1, paint=lambda _, width, height: np.full((height, width, 3), 128, np.uint8))
    assert sample(path, planner=Take(1, side, side)).pixels.mean() == pytest.approx(128, abs=0.5)


@pytest.mark.parametrize("width", [66, 854, 1080])
def test_a_picture_that_keeps_its_size_keeps_its_last_columns(tmp_path, width):
    grey = np.full((64, width, 3), 128, np.uint8)
    path = write_video(tmp_path / "a.mp4", 1, width=width, paint=lambda *_: grey)
    assert np.abs(sample(path, planner=ALL).pixels - grey.astype(int)).max() <= 1


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_hdr_looks_like_the_ordinary_picture_that_it_was_made_from(tmp_path, transfer):
    dim = (150, 80, 30)
    colour = f"color=0x{bytes(dim).hex()}:size=64x64:duration=0.04,format=gbrp"
    to_hdr = f"zscale=tin=bt709:pin=bt709:t={transfer}:p=bt2020:m=bt2020nc:r=tv:npl=203:agamma=0,format=yuv420p10le"
    tags = ["-color_trc", transfer, "-color_primaries", "bt2020", "-colorspace", "bt2020nc"]
    ffmpeg("-f", "lavfi", "-i", colour, "-vf", to_hdr, *tags, tmp_path / "a.mp4")
    assert sample(tmp_path / "a.mp4").pixels[0, 32, 32].tolist() == pytest.approx(dim, abs=14)


@pytest.mark.parametrize("transfer", ["bt709", "iec61966-2-1"])
@pytest.mark.parametrize("primaries", ["bt2020", "smpte431", "smpte432"])
def test_a_wide_gamut_is_not_washed_out(tmp_path, primaries, transfer):
    green = (48, 176, 64)
    colour = f"color=0x{bytes(green).hex()}:size=64x64:duration=0.04,format=gbrp"
    widen = f"zscale=tin={transfer}:pin=bt709:t={transfer}:p={primaries}:m=bt709:r=tv:agamma=0,format=yuv420p10le"
    tags = ["-color_trc", transfer, "-color_primaries", primaries, "-colorspace", "bt709"]
    ffmpeg("-f", "lavfi", "-i", colour, "-vf", widen, *tags, tmp_path / "a.mp4")
    assert sample(tmp_path / "a.mp4").pixels[0, 32, 32].tolist() == pytest.approx(green, abs=6)


@pytest.mark.parametrize("order", ["tff", "bff"])
@pytest.mark.parametrize(("name", "span"), [("a.ts", Span(2, 8)), ("a.avi", Span(2, 8)), ("a.ts", Span(4, 4))])
def test_interlaced_motion_has_no_combing(tmp_path, name, span, order):
    def moving_bar(number, width, height):
        rgb = np.zeros((height, width, 3), np.uint8)
        rgb[:, number * 8 : number * 8 + 24] = 255
        return rgb

    source = write_video(tmp_path / "fields.mp4", 24, fps=50, width=256, paint=moving_bar)
    weave = ["-vf", f"interlace={order}:lowpass=0", "-flags", "+ildct", "-c:v", "libx264", "-crf", 10]
    ffmpeg("-i", source, *weave, "-top", int(order == "tff"), tmp_path / name)
    clip = sample(tmp_path / name, span, Take(3))
    for number, rgb in zip(clip.indices, clip.pixels, strict=True):
        assert np.abs(rgb.astype(int) - moving_bar(2 * number, 256, 64)).mean() < 2


@pytest.mark.parametrize("name", ["a.h264", "a.ts"])
def test_a_change_of_size_keeps_each_frames_proportions(tmp_path, name):
    parts = [
        write_video(tmp_path / name, width=width, first=first, times=range(first * 40, first * 40 + 1200, 40), fps=25,
                    options={"bf": "0"}, ).read_bytes()
        for first, width in [(0, 128), (30, 64)]
    ]  # fmt: skip
    (tmp_path / name).write_bytes(b"".join(parts))
    later = sample(tmp_path / name, Span(35, 55))
    assert (later.pixels.shape[1:3], numbers(later)) == ((64, 64), later.indices)
    whole = sample(tmp_path / name)
    assert whole.pixels.shape[1:3] == (64, 128)
    assert not whole.pixels[-1, :, :32].any()
    assert np.array_equal(whole.pixels[-1, :, 32:96], sample(tmp_path / name, Span(*whole.indices[-1:] * 2)).pixels[0])


@pytest.mark.parametrize("name", ["a.h264", "a.mkv"])
def test_a_change_of_pixel_shape_takes_effect_at_its_own_frame(tmp_path, name):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    parts = [write_video(tmp_path / "1.mp4"), write_video(tmp_path / "2.mp4", first=30, prepare=widen)]
    (tmp_path / "list").write_text("".join(f"file {part.name}\n" for part in parts))
    ffmpeg("-f", "concat", "-i", tmp_path / "list", "-c", "copy", tmp_path / name)
    assert [sample(tmp_path / name, Span(number, number)).pixels.shape[2] for number in (29, 30)] == [64, 128]
