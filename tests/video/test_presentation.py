"""The model sees what a player shows: the default track, cropped, and laid over grey where it is transparent."""

import struct

import av
import numpy as np
import pytest

from clipmill.clip import Span
from tests.support.decoding import ALL, ffmpeg, numbers, refusal, sample
from tests.support.videos import Take, numbered_frame, write_video

RED, GREEN, GREY = (200, 40, 40), (0, 255, 0), (128, 128, 128)


def write_keyed(path, alpha, *options):
    """Red on the left. On the right, a green screen with this alpha."""
    rgba = np.zeros((64, 64, 4), np.uint8)
    rgba[:, :32], rgba[:, 32:] = (*RED, 255), (*GREEN, alpha)
    path.with_suffix(".raw").write_bytes(rgba.tobytes() * 12)
    ffmpeg("-f", "rawvideo", "-pix_fmt", "rgba", "-s", "64x64", "-i", path.with_suffix(".raw"), "-g", 4, *options, path)
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("prores.mov", "-c:v prores_ks -profile:v 4444 -pix_fmt yuva444p10le"),
        ("animation.mov", "-c:v qtrle"),
        ("png.mov", "-c:v png"),
        ("vp9.webm", "-c:v libvpx-vp9 -pix_fmt yuva420p"),
        ("vp8.webm", "-c:v libvpx -pix_fmt yuva420p -auto-alt-ref 0 -b:v 1M"),
        ("ffv1.mkv", "-c:v ffv1"),
        ("a.gif", "-vf split[a][b];[a]palettegen[p];[b][p]paletteuse"),
    ],
)
def test_what_is_transparent_is_grey(tmp_path, name, options):
    clip = sample(write_keyed(tmp_path / name, 0, *options.split()), Span(5, 10), Take(2, 32, 32))
    assert np.abs(clip.pixels[:, :, :14].astype(int) - RED).max() < 8
    assert np.abs(clip.pixels[:, :, 16:].astype(int) - GREY).max() < 8


def test_what_is_half_transparent_is_mixed_with_grey(tmp_path):
    clip = sample(write_keyed(tmp_path / "a.mov", 128, "-c:v", "qtrle"))
    assert np.abs(clip.pixels[:, :, 32:].astype(int) - (64, 192, 64)).max() <= 1


def test_the_padding_of_uncompressed_avi_is_not_alpha(tmp_path):
    clip = sample(write_keyed(tmp_path / "a.avi", 0, "-c:v", "rawvideo", "-pix_fmt", "bgra"))
    assert (clip.pixels[:, :, 32:] == GREEN).all()


@pytest.mark.parametrize(
    ("name", "first", "flags"),
    [
        *((name, first, "0 default") for name in ("a.mp4", "a.mkv") for first in ("jpeg", "video")),
        ("a.mp4", "jpeg", "default 0"),
        ("a.mkv", "jpeg", "default default"),
    ],
)
def test_the_default_track_is_shown_and_a_video_before_a_picture(tmp_path, name, first, flags):
    jpeg = {"frames": 1, "codec": "mjpeg", "pix_fmt": "yuvj420p"} if first == "jpeg" else {}
    tracks = write_video(tmp_path / "0.mov", first=100, **jpeg), write_video(tmp_path / "1.mp4", 5)
    flagged = [word for n, flag in enumerate(flags.split()) for word in (f"-disposition:{n}", flag)]
    ffmpeg("-i", tracks[0], "-i", tracks[1], "-map", 0, "-map", 1, "-c", "copy", *flagged, tmp_path / name)
    assert numbers(sample(tmp_path / name, planner=ALL)) == (0, 1, 2, 3, 4)


def framed(number, width, height):
    """A 64 by 64 numbered frame, with green around it: 24 pixels on the left, 8 on the right and 16 on top."""
    rgb = np.full((height, width, 3), GREEN, np.uint8)
    rgb[16:, 24:-8] = numbered_frame(number)
    return rgb


def write_cropped(path, **options):
    data = bytearray(write_video(path, 5, width=96, height=80, paint=framed, pix_fmt="yuv444p", **options).read_bytes())
    # Width, height, and the offset of the centre across and down, each as a fraction.
    clap = struct.pack(">I4s8i", 40, b"clap", 64, 1, 64, 1, 8, 1, 8, 1)
    at = data.rindex(b"moov")
    for parent in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        at = data.index(parent, at)
        data[at - 4 : at] = (int.from_bytes(data[at - 4 : at]) + len(clap)).to_bytes(4)
    at = data.index(b"avcC", at) - 4
    path.write_bytes(data[:at] + clap + data[at:])
    return path


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_crop_in_the_container_hides_the_sides(tmp_path, name):
    with av.open(write_cropped(tmp_path / "a.mov")) as source, av.open(tmp_path / name, "w") as copy:
        copy.metadata["title"] = "x\n    Side data:\n      Frame Cropping: 1/1/1/1\n"
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                copy.mux(packet)
    clip = sample(tmp_path / name, planner=ALL)
    assert np.abs(clip.pixels.astype(int) - [numbered_frame(number) for number in range(5)]).mean() < 4


def test_a_crop_comes_before_the_rotation(tmp_path):
    clip = sample(
        write_cropped(tmp_path / "a.mov", prepare=lambda stream: stream.set_display_rotation(90)), planner=ALL
    )
    assert np.abs(clip.pixels[0].astype(int) - np.rot90(numbered_frame(0))).mean() < 4


def test_a_transparent_webm_is_turned_upright(tmp_path):
    def turn(stream):
        stream.set_display_rotation(90)

    vp9 = {"codec": "libvpx-vp9", "pix_fmt": "yuva420p"}
    assert sample(write_video(tmp_path / "a.webm", 2, width=96, prepare=turn, **vp9)).pixels.shape[1:3] == (96, 64)


def test_dolby_vision_is_refused_only_if_its_colours_cannot_be_had(tmp_path):
    data = write_video(path := tmp_path / "a.mp4", 2).read_bytes()

    def with_record(profile, compatibility):
        at, record = data.rindex(b"btrt"), b"dvcC" + bytes([1, 0, profile << 1, 0b101, compatibility << 4])
        path.write_bytes(data[:at] + record + data[at + len(record) :])
        return path

    assert numbers(sample(with_record(8, 1))) == (0, 1)
    assert "Dolby Vision" in refusal(with_record(5, 0)).message
