"""Cuts from files that are laid out in unusual ways."""

import io

import av
import numpy as np
import pytest

from clipmill.video.cut import source_check
from clipmill.video.decode import seeking
from tests.support.decoding import ffmpeg
from tests.support.packing import Played, labelled
from tests.support.reels import film, scene, write_reel
from tests.support.videos import write_video, x264
from tests.video.test_cut import cut


def sound_of(path, start=None, end=None):
    with av.open(io.BytesIO(cut(labelled(path, start, end)).data)) as file:
        return np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])


@pytest.mark.parametrize("sought", [True, False])
def test_a_clip_as_long_as_the_first_fragment_is_not_taken_for_the_whole_file(tmp_path, monkeypatch, sought):
    if not sought:
        monkeypatch.setattr(seeking, "_FORMATS", ())
    dash = ["-g", 40, "-sc_threshold", 0, "-bf", 0, "-movflags", "dash+global_sidx+frag_keyframe"]
    ffmpeg("-i", write_video(tmp_path / "a.mp4", 120), *dash, tmp_path / "dash.mp4")
    for start in (0, 40, 80):
        clip = cut(labelled(tmp_path / "dash.mp4", start, start + 39))
        assert Played(clip.data).numbers == [*range(start, start + 40)]


@pytest.mark.parametrize(("later", "beep"), [("-ac 6 -ar 48000", 1.465), ("-ac 2 -ar 32000", 1.484)])
def test_sound_that_changes_its_channels_or_rate_goes_on(tmp_path, later, beep):
    sounds = [("0", "-ac 2 -ar 48000"), ("sin(4000*t)*between(t,0.5,0.6)", later)]
    parts = [
        ffmpeg("-f", "lavfi", "-i", f"aevalsrc='{wave}':d=0.96", *how.split(), "-f", "ac3", "-") for wave, how in sounds
    ]
    (tmp_path / "a.ac3").write_bytes(b"".join(parts))
    ffmpeg("-i", write_video(tmp_path / "a.mp4", 20, fps=10), "-i", tmp_path / "a.ac3", "-c", "copy", tmp_path / "a.ts")
    for start in (5, 12):
        samples = sound_of(tmp_path / "a.ts", start, 19)
        assert np.argmax(np.abs(samples) > 0.1) / 48000 == pytest.approx(beep - start / 10, abs=0.003)


def test_looking_for_borders_in_a_long_clip_does_not_pass_for_a_hung_decoder(tmp_path, monkeypatch):
    beats = []
    monkeypatch.setattr(source_check, "heartbeat", lambda: beats.append(1))
    assert cut(labelled(write_video(tmp_path / "a.mp4", 20)), crop_borders=True).copied
    assert len(beats) >= 20


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_sparse_frames_keep_all_their_sound(tmp_path, name):
    sources = "smptebars=s=64x64:r=1/4:d=32;sine=d=32:r=8000"
    ffmpeg("-filter_complex", sources, "-pix_fmt", "yuv420p", "-bf", 3, "-g", 4, "-c:a", "aac", tmp_path / name)
    for start, end in [(0, 0), (3, 4), (6, 6)]:
        tenths = sound_of(tmp_path / name, start, end)[: (end + 1 - start) * 192_000].reshape(-1, 4800)
        assert len(tenths) == (end + 1 - start) * 40
        assert tenths.max(axis=1).min() > 0.05


@pytest.mark.parametrize("offsets", [(0, 100, 5000), (0, 0, 0), (500, 20, 300)])
@pytest.mark.parametrize("muxer", ["mpegts", "vob"])
def test_sound_follows_the_frames_across_jumps_in_their_stamps(tmp_path, muxer, offsets):
    def part(number, offset):
        beep = f"aevalsrc='sin(4000*t)*between(t,{1 + number / 2},{1.1 + number / 2})':d=3:s=48000"
        codecs = ["-c:v", "mpeg2video", "-c:a", "mp2", "-output_ts_offset", offset, "-f", muxer, "-"]
        return ffmpeg("-filter_complex", f"testsrc2=s=160x96:r=25:d=3;{beep}", *codecs)

    (path := tmp_path / "joined").write_bytes(b"".join(map(part, range(3), offsets)))
    for start, end, beeps in [(10, 60, [1]), (50, 224, [4.5, 8]), (100, 140, [4.5]), (190, 224, [8])]:
        loud = np.flatnonzero(np.abs(sound_of(path, start, end)) > 0.3) / 48000 + start / 25
        assert loud[np.diff(loud, prepend=-1) > 0.2] == pytest.approx(beeps, abs=0.045)


@pytest.mark.parametrize("layout", ["stereo", "5.1", "7.1"])
def test_a_downmix_does_not_clip_and_a_loud_tone_stays_clean(tmp_path, layout):
    sources = f"testsrc2=s=64x64:r=10:d=0.5;aevalsrc=0.7*sin(2*PI*440*t):c={layout}:s=48000:d=0.5"
    ffmpeg("-filter_complex", sources, "-c:a", "flac", tmp_path / "a.mkv")
    samples = sound_of(tmp_path / "a.mkv")[4000:20000]
    assert np.abs(samples).max() == pytest.approx(0.7, abs=0.05)
    assert np.std(samples - 0.7 * np.sin(2 * np.pi * 440 * np.arange(4000, 20000) / 48000)) < 0.02


@pytest.mark.parametrize(("start", "copied"), [(0, True), (1, False)])
def test_no_tag_of_the_source_reaches_a_clip(tmp_path, start, copied):
    (tmp_path / "chapters").write_text(";FFMETADATA1\n[CHAPTER]\nTIMEBASE=1/10\nSTART=0\nEND=5\ntitle=SECRET\n")
    (tmp_path / "a.srt").write_text("1\n00:00:00,000 --> 00:00:00,500\nSECRET\n")
    ffmpeg(
        "-i", tmp_path / "chapters", "-i", tmp_path / "a.srt", "-filter_complex", "testsrc2=s=64x64:r=10:d=1;sine=d=1",
        "-map", 1, "-c:s", "mov_text", "-metadata", "location=+12.3456+065.4321/", "-metadata", "title=SECRET",
        "-metadata:s", "handler_name=SECRET", "-metadata", "creation_time=2020-01-01", "-timecode", "01:00:00:00",
        "-bsf:v", "h264_metadata=sei_user_data=086f3693-b7b3-4f2c-9653-21492feee5b8+SECRET", tmp_path / "a.mp4",
    )  # fmt: skip
    clip = cut(labelled(tmp_path / "a.mp4", start, 9))
    assert (clip.copied, b"SECRET" in clip.data.tobytes()) == (copied, False)
    with av.open(io.BytesIO(clip.data)) as file:
        assert set(file.metadata) == {"major_brand", "minor_version", "compatible_brands", "encoder"}
        assert [stream.type for stream in file.streams] == ["video", "audio"]


@pytest.mark.parametrize(
    ("manner", "copied", "matrix"),
    [
        ({"width": 1280}, True, 1),
        (x264("bframes=3"), True, 6),
        (x264("bframes=3:open-gop=1"), False, 6),
        ({"width": 65, "height": 65, "pix_fmt": "yuv444p"}, False, 6),
        ({"pix_fmt": "yuv420p10le"}, False, 6),
        ({"pix_fmt": "yuvj420p"}, False, 6),
        ({"codec": "libsvtav1"}, False, 6),
        ({"codec": "libvpx-vp9"}, False, 6),
        ({"codec": "mpeg4"}, False, 6),
    ],
)
def test_a_set_has_one_format(tmp_path, manner, copied, matrix):
    clip = cut(labelled(write_video(tmp_path / "a.mp4", 20, **manner)))
    assert (clip.copied, clip.height, Played(clip.data).numbers) == (copied, 64, [*range(20)])
    assert Played(clip.data).seconds == pytest.approx(20 / 30)
    with av.open(io.BytesIO(clip.data)) as file:
        frame = next(file.decode(video=0))
        assert (file.streams.video[0].codec_context.name, frame.format.name) == ("h264", "yuv420p")
    assert (frame.colorspace, frame.color_primaries, frame.color_trc, frame.color_range) == (matrix, 1, 1, 1)


def night(sky, radius=8, speed=0, ground=0):
    rows, columns = np.mgrid[:96, :160]
    moons = [np.where(np.hypot(rows - 40, columns - 50 - speed * at) < radius, 220, sky) for at in range(12)]
    return [np.where(rows < 96 - ground, moon, 90).astype(np.uint8)[..., None].repeat(3, axis=2) for moon in moons]


def barred(frames, rows=0, columns=0, level=0):
    return [np.pad(rgb, ((rows, rows), (columns, columns), (0, 0)), constant_values=level) for rgb in frames]


@pytest.mark.parametrize(
    "frames",
    [
        night(7),
        night(0),
        night(0, radius=38),
        night(0, radius=20, speed=9),
        night(0, ground=30),
        night(7, radius=0, ground=40),
        barred(night(10), rows=16),
        barred(night(0, ground=60), rows=16),
        barred(film(scene(1), 3), columns=160),
        barred(film(scene(1), 3), rows=16, columns=32, level=8),
    ],
)
def test_bars_are_cropped_and_a_night_sky_is_not(tmp_path, frames):
    clip = cut(labelled(write_reel(tmp_path / "a.mp4", frames)), crop_borders=True)
    assert (clip.width, clip.height) == (160, 96)
