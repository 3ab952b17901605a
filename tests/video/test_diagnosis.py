"""What is no video says what it is, and damage is never passed on in silence."""

import random

import numpy as np
import pytest

from clipmill.clip import Flag, Span
from clipmill.errors import Code, JobError
from tests.support.decoding import ALL, InProcess, ffmpeg, numbers, packet_places, refusal, sample
from tests.support.videos import Take, numbered_frame, write_video

H264 = {"options": {"g": "20", "sc_threshold": "0"}}
HEVC = {"codec": "libx265", "options": {"x265-params": "keyint=20:scenecut=0:log-level=none", "preset": "superfast"}}
KINDS = {
    "front-index.mp4": H264 | {"muxer_options": {"movflags": "faststart"}},
    "hevc.mp4": HEVC | {"muxer_options": {"movflags": "faststart"}},
    "fragmented.mp4": H264 | {"muxer_options": {"movflags": "frag_keyframe+empty_moov"}},
    "a.mkv": H264,
    "a.flv": H264,
    "a.avi": {"codec": "mpeg4", "options": {"g": "20"}},
}


def grainy(number, width, height):
    rgb = numbered_frame(number, width, height)
    rgb[height // 2 :] = np.random.default_rng(number).integers(0, 255, rgb[height // 2 :].shape)
    return rgb


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><html><body>404</body></html>", "HTML"),
        (b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>', "XML"),
        (b'{"error": "expired"}', "JSON"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "LFS"),
        (b"not found\n", "text"),
        (bytes(5000), "zeros"),
        (random.Random(0).randbytes(5000), "no supported video format"),
    ],
)
def test_a_file_that_is_no_video_says_what_it_is(tmp_path, content, reason):
    (tmp_path / "a.mp4").write_bytes(content)
    error = refusal(tmp_path / "a.mp4")
    assert (error.code, reason in error.message) == (Code.VIDEO_UNREADABLE, True), error.message


def test_audio_cover_art_and_stills_say_so(tmp_path):
    ffmpeg("-f", "lavfi", "-i", "sine=duration=1", tmp_path / "song.m4a")
    ffmpeg("-f", "lavfi", "-i", "testsrc=size=64x64", "-frames:v", 1, tmp_path / "cover.jpg")
    assert "audio only" in refusal(tmp_path / "song.m4a").message
    assert "still image" in refusal(tmp_path / "cover.jpg").message
    for name in ("covered.m4a", "covered.mp3", "covered.flac"):
        inputs = ["-i", tmp_path / "song.m4a", "-i", tmp_path / "cover.jpg", "-map", 0, "-map", 1]
        ffmpeg(*inputs, "-c:v", "copy", "-disposition:v", "attached_pic", tmp_path / name)
        assert "cover art" in refusal(tmp_path / name).message


@pytest.mark.parametrize(
    "playlist",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile real.ts\n",
    ],
)
@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
def test_a_playlist_opens_nothing(tmp_path, web, monkeypatch, playlist, name):
    monkeypatch.chdir(tmp_path)
    url = web.file("/real.ts", write_video(tmp_path / "real.ts").read_bytes())
    (tmp_path / name).write_text(playlist.format(url=url))
    assert "playlist" in refusal(tmp_path / name).message
    assert not web.requests


@pytest.mark.parametrize("name", KINDS)
def test_a_cut_off_file_serves_only_what_lies_before_the_cut(tmp_path, name):
    path = write_video(tmp_path / name, 100, paint=grainy, **KINDS[name])
    position, size = packet_places(path)[70]
    path.write_bytes(path.read_bytes()[: position + size // 2])
    for span in (Span(), Span(50, 80), Span(90, 99), Span(end_seconds=3)):
        error = refusal(path, span)
        assert (error.code, "cut off" in error.message) == (Code.VIDEO_UNREADABLE, True), error.message
    for span in (Span(10, 30), Span(45, 55)):
        clip = sample(path, span)
        assert (numbers(clip), clip.flags) == (clip.indices, ())


@pytest.mark.parametrize(("name", "how"), [("a.mp4", {}), ("a.gif", {"codec": "gif", "pix_fmt": "rgb8"})])
def test_a_file_cut_anywhere_says_so(tmp_path, name, how):
    whole = write_video(tmp_path / name, paint=grainy, **how).read_bytes()
    for size in (40, len(whole) // 2, len(whole) - 300):
        (tmp_path / name).write_bytes(whole[:size])
        assert "cut off" in refusal(tmp_path / name).message


@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize("name", [*KINDS, "a.ts"])
def test_damage_is_flagged_inside_the_range_and_harmless_outside(tmp_path, name, share):
    path = write_video(tmp_path / name, 120, paint=grainy, **KINDS.get(name, H264))
    data, places = bytearray(path.read_bytes()), packet_places(path)
    for position, size in places[45:48]:
        start, stop = position + int(size * share), position + size - int(size * share)
        data[start:stop] = (b"\0" if share else b"\xff") * (stop - start)
    path.write_bytes(data)
    assert Flag.DAMAGED_FRAMES in sample(path, Span(35, 58), Take(8)).flags
    assert Flag.DAMAGED_FRAMES in sample(path, planner=ALL).flags
    before = sample(path, Span(5, 30))
    assert (numbers(before), before.flags) == (before.indices, ())
    after = Span(start_seconds=3, end_seconds=3.3)
    if (name, share) == ("a.flv", 0):  # each tag is found from the one before
        assert "cannot be read past frame 44" in refusal(path, after).message
    else:
        assert sample(path, after).flags == ()


@pytest.mark.parametrize("name", [*KINDS, "a.ts"])
def test_garbled_bytes_give_a_clip_or_a_clear_refusal(tmp_path, name):
    whole, chance = write_video(tmp_path / name, 50, **KINDS.get(name, H264)).read_bytes(), random.Random(name)
    for _ in range(40):
        data = bytearray(whole)
        for _ in range(chance.choice([1, 3, 20])):
            data[chance.randrange(chance.choice([1500, len(data)]))] = chance.randrange(256)
        (tmp_path / name).write_bytes(data)
        try:
            clip = sample(tmp_path / name, chance.choice([Span(), Span(25, 40)]), Take(4, 32, 32))
        except JobError as error:
            assert error.code in (Code.VIDEO_UNREADABLE, Code.RANGE_OUTSIDE_VIDEO, Code.VIDEO_TOO_LARGE)
        else:
            assert len(clip.pixels) == len(set(clip.seconds)) > 0


@pytest.mark.parametrize(
    ("name", "how"),
    [("a.mp4", {}), ("a.ts", {}), ("a.webm", {"codec": "libvpx"}), ("a.gif", {"codec": "gif", "pix_fmt": "rgb8"})],
)
def test_a_frame_over_the_limit_is_refused(tmp_path, name, how):
    error = InProcess(decode={"max_pixels": 10_000}).refusal(
        write_video(tmp_path / name, 1, width=1280, height=1024, **how)
    )
    assert (error.code, "decode.max_pixels" in error.message) == (Code.VIDEO_TOO_LARGE, True), error.message
