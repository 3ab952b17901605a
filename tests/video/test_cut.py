"""A cut holds exactly the frames that were labelled: upright, in true colour, at their true times."""

from contextlib import closing
from fractions import Fraction

import numpy as np
import pytest

from clipmill.clip import Span
from clipmill.storage.local import LocalFile
from clipmill.video.cut import Encoding, SourceChanged, cut_clip
from clipmill.video.video import Video
from tests.support.decoding import ALL, concatenated, ffmpeg, sample
from tests.support.packing import Played, labelled
from tests.support.videos import numbered_frame, write_video, x264, x265

UNEVEN = np.cumsum([0, *[33, 33, 100, 17, 50, 400, 20] * 6])[:40].tolist()


def cut(result, **encoding):
    with closing(Video(LocalFile(result.url), 1 << 26)) as video:
        return cut_clip(result, Encoding(**encoding), video)


def played(path, start=None, end=None, **encoding):
    return Played(cut(labelled(path, start, end), **encoding).data)


def assert_as_labelled(path, start, end):
    seen, clip = sample(path, Span(start, end), ALL), played(path, start, end, crf=5)
    assert clip.pixels.shape == seen.pixels.shape
    assert np.abs(clip.pixels.astype(int) - seen.pixels).mean(axis=(1, 2, 3)).max() < 3
    assert clip.times == pytest.approx(seen.seconds, abs=1e-6)
    assert clip.seconds == pytest.approx(seen.duration, abs=0.0011)
    assert not clip.rotation
    return clip


@pytest.mark.parametrize(
    ("name", "manner"),
    [
        ("closed.mp4", x264("bframes=3")),
        ("open.mp4", x264("bframes=3:open-gop=1")),
        ("open.ts", x264("bframes=3:open-gop=1")),
        ("open-hevc.mkv", x265("open-gop=1")),
        ("variable.mp4", x264("bframes=3", times=UNEVEN)),
        ("variable.mkv", x264("bframes=3", times=UNEVEN)),
        ("ntsc.mp4", x264(fps=Fraction(30000, 1001))),
        ("unseekable.avi", x264("bframes=2")),
        ("ten-bits.mp4", x264(pix_fmt="yuv420p10le")),
    ],
)
def test_the_frames_and_their_times_are_exact(tmp_path, name, manner):
    path = write_video(tmp_path / name, 40, **manner)
    for start, end in [(0, 11), (10, 26), (11, 19), (23, 23), (30, 39)]:
        assert assert_as_labelled(path, start, end).numbers == [*range(start, end + 1)]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_turned_video_is_stored_upright_even_when_it_is_whole(tmp_path, degrees, mirrored):
    path = write_video(tmp_path / "a.mp4", 3, width=96, prepare=lambda s: s.set_display_rotation(degrees, mirrored))
    assert assert_as_labelled(path, 0, 2).size == ((64, 96) if degrees % 180 else (96, 64))


def test_wide_pixels_become_square(tmp_path):
    ffmpeg("-i", write_video(tmp_path / "a.mp4", 3), "-c", "copy", "-aspect", "2:1", tmp_path / "wide.mp4")
    assert played(tmp_path / "wide.mp4").size == (128, 64)


_HDR = "zscale=tin=bt709:pin=bt709:t={0}:p=bt2020:m=bt2020nc:r=tv:npl=203:agamma=0,format=yuv420p10le -color_trc {0}"
_WIDE = "zscale=tin=bt709:pin=bt709:t=bt709:p=bt2020:m=bt2020nc:r=tv,format=yuv420p"


@pytest.mark.parametrize(
    ("size", "conversion"),
    [
        ("64x64", _HDR.format("smpte2084") + " -color_primaries bt2020 -colorspace bt2020nc"),
        ("64x64", _HDR.format("arib-std-b67") + " -color_primaries bt2020 -colorspace bt2020nc"),
        ("64x64", "scale=out_color_matrix=bt709:out_range=pc,format=yuv420p -colorspace bt709 -color_range pc"),
        ("64x64", "scale=out_color_matrix=bt2020,format=yuv420p -colorspace bt2020nc"),
        ("64x64", _WIDE + " -color_primaries bt2020 -colorspace bt2020nc"),
        ("64x64", "format=yuvj422p -c:v mjpeg"),
        ("64x64", "format=rgb24 -c:v png"),
        ("64x64", "format=gray -c:v ffv1"),
        ("1280x720", "scale=out_color_matrix=bt709,format=yuv420p,setparams=colorspace=unknown"),
    ],
)
def test_colours_are_those_that_the_model_saw(tmp_path, size, conversion):
    colour = f"color=0x96501e:size={size}:duration=0.08,format=gbrp"
    ffmpeg("-f", "lavfi", "-i", colour, "-vf", *conversion.split(), tmp_path / "a.mkv")
    assert_as_labelled(tmp_path / "a.mkv", 0, 1)


def test_interlaced_frames_are_made_whole(tmp_path):
    weave = ["-vf", "interlace=lowpass=0", "-flags", "+ildct", "-c:v", "libx264"]
    ffmpeg("-i", write_video(tmp_path / "fields.mp4", 16, fps=50), *weave, tmp_path / "a.mp4")
    assert assert_as_labelled(tmp_path / "a.mp4", 0, 7).numbers == [*range(0, 16, 2)]


def test_frames_of_another_size_get_bars(tmp_path):
    parts = [write_video(tmp_path / f"{width}.ts", 4, width=width) for width in (128, 64)]
    assert assert_as_labelled(concatenated(tmp_path / "a.ts", parts), 2, 5).size == (128, 64)


def test_a_whole_file_is_copied_unless_an_option_changes_it(tmp_path):
    whole = labelled(path := write_video(tmp_path / "a.mp4", 10))
    for same in [{}, {"size": 64}, {"fps": Fraction(30)}, {"sound": False}, {"crop_borders": True}]:
        clip = cut(whole, **same)
        assert clip.copied
        assert np.array_equal(Played(clip.data).pixels, Played(path.read_bytes()).pixels)
        assert Played(clip.data).times == Played(path.read_bytes()).times
    assert not cut(whole, size=32).copied
    assert not cut(whole, fps=Fraction(15)).copied
    assert not cut(labelled(path, 0, 8)).copied


def test_a_file_whose_edit_list_hides_frames_is_not_copied(tmp_path):
    ffmpeg("-ss", 0.2, "-i", write_video(tmp_path / "a.mp4", 12, **x264()), "-c", "copy", tmp_path / "edited.mp4")
    clip = cut(labelled(tmp_path / "edited.mp4"))
    assert (clip.copied, Played(clip.data).numbers) == (False, [*range(6, 12)])


@pytest.mark.parametrize(("size", "expected"), [(48, (96, 48)), (49, (98, 48)), (500, (130, 64))])
def test_size_bounds_the_shorter_side_and_sides_are_even(tmp_path, size, expected):
    path = write_video(tmp_path / "a.mkv", 2, width=131, height=65, codec="ffv1", pix_fmt="yuv444p")
    assert played(path, size=size).size == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(
    ("fps", "numbers"), [(10, [3, 6, 9]), (30, [*range(3, 12)]), (60, sorted([*range(3, 12)] * 2))]
)
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_constant_rate_takes_the_frame_that_is_on_the_screen(tmp_path, name, fps, numbers):
    clip = played(write_video(tmp_path / name, 20), 3, 11, fps=Fraction(fps))
    assert clip.numbers == numbers
    assert clip.times == pytest.approx([step / fps for step in range(len(numbers))])


@pytest.mark.parametrize("degrees", [0, 90])
def test_only_borders_that_are_black_in_every_frame_are_cropped(tmp_path, degrees):
    def boxed(number, width, height):
        rgb = np.zeros((height, width, 3), np.uint8)
        rgb[16 : 64 if number == 7 else 48, 32:] = 200
        return rgb

    turn = lambda stream: stream.set_display_rotation(degrees)  # noqa: E731
    clip = played(
        write_video(tmp_path / "a.mp4", 20, width=128, height=96, paint=boxed, prepare=turn), crop_borders=True
    )
    assert clip.size == ((48, 96) if degrees else (96, 48))
    assert clip.pixels[7].min() > 180


@pytest.mark.parametrize(
    ("name", "codec", "delay"),  # the encoder's delay, where the container may not note it
    [("a.mp4", "aac", 0), ("a.mkv", "libopus", 0.007), ("a.ts", "aac -ac 6", 0), ("a.avi", "pcm_s16le", 0)],
)
def test_the_sound_is_that_of_the_frames(tmp_path, name, codec, delay):
    beeps = "aevalsrc='sin(4000*t)*(between(t,0.5,0.6)+between(t,3.5,3.6))':duration=3.8"
    silent = write_video(tmp_path / "silent.mp4", 50, fps=10, **x264("bframes=0"))
    ffmpeg("-i", silent, "-f", "lavfi", "-i", beeps, "-c:v", "mpeg4", "-c:a", *codec.split(), tmp_path / name)
    for start, end, beep in [(0, 9, 0.5), (3, 9, 0.2), (32, 45, 0.3)]:
        (tmp_path / "cut.mp4").write_bytes(cut(labelled(tmp_path / name, start, end)).data)
        samples = np.frombuffer(ffmpeg("-i", tmp_path / "cut.mp4", "-ac", 1, "-f", "f32le", "-"), np.float32)
        assert np.argmax(np.abs(samples) > 0.2) / 48000 == pytest.approx(beep, abs=delay + 0.002)
        assert len(samples) / 48000 == pytest.approx((end + 1 - start) / 10, abs=0.025)
    assert not played(tmp_path / name, sound=False).has_sound
    assert played(tmp_path / name, 48, 49).numbers == [48, 49]


def test_the_same_clip_gives_the_same_bytes(tmp_path):
    result = labelled(write_video(tmp_path / "a.mp4", 30), 5, 20)
    assert cut(result).data.tobytes() == cut(result).data.tobytes()


def turned_over(number, width, height):
    return np.ascontiguousarray(numbered_frame(number, width, height)[::-1])


@pytest.mark.parametrize("span", [(None, None), (10, 29)])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"frames": 25}, "now ends at frame 24"),
        ({"frames": 1, "fps": 1}, "is outside the video"),
        ({"fps": 25}, "and is now at"),
        ({"paint": turned_over}, "the pictures are not those that were labelled"),
    ],
)
def test_a_source_that_has_changed_is_noticed(tmp_path, span, change, reason):
    result = labelled(path := write_video(tmp_path / "a.mp4", 30), *span)
    write_video(path, **{"frames": 30} | change)
    assert isinstance(changed := cut(result), SourceChanged)
    assert reason in str(changed)


def test_an_older_result_is_checked_by_its_times_alone(tmp_path):
    result = labelled(path := write_video(tmp_path / "a.mp4", 30), 5, 20, details={"video": None, "measurements": None})
    assert Played(cut(result).data).numbers == [*range(5, 21)]
    write_video(path, 30, fps=25)
    assert isinstance(cut(result), SourceChanged)


def test_sides_are_made_to_divide_by_cropping_the_middle(tmp_path):
    path = write_video(tmp_path / "a.mp4", 4, width=104, height=76, **x264("crf=1"))
    whole, cropped = played(path, 1, 2, crf=1), played(path, 1, 2, crf=1, multiple_of=32)
    assert np.abs(cropped.pixels.astype(int) - whole.pixels[:, 6:70, 4:100]).mean() < 1
    assert cut(labelled(path), multiple_of=96).code == "wrong_shape"


def test_a_whole_file_that_is_too_long_is_shortened_with_its_sound(tmp_path):
    ffmpeg("-f", "lavfi", "-i", "testsrc=64x64:16", "-f", "lavfi", "-i", "sine", "-t", 1, path := tmp_path / "a.mp4")
    clip = cut(labelled(path), frames=(13,), fps=Fraction(16))
    assert (len(Played(clip.data).pixels), clip.seconds, clip.sound, clip.copied) == (13, 13 / 16, True, False)
