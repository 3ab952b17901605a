"""Any ordinary video gives the frames that a plain decode numbers so."""

import os
import random
import struct
from contextlib import closing
from fractions import Fraction
from itertools import accumulate, product

import av
import numpy as np
import pytest

from clipmill.clip import Flag, Span
from clipmill.storage.local import LocalFile
from clipmill.video.decode.seeking import SeekingReader
from clipmill.video.decode.sequential import SequentialReader
from clipmill.video.demux.container import Container
from clipmill.video.demux.index import SeekUnreliable
from clipmill.video.timeline import choose, cut
from clipmill.video.video import Video
from tests.support.decoding import (
    ALL,
    AsOnGpu,
    InProcess,
    concatenated,
    ffmpeg,
    ffmpeg_frames,
    numbers,
    packet_places,
    sample,
)
from tests.support.videos import Take, number_of, numbered_frame, write_video, x264, x265

FRAMES = 100
UNEVEN = list(accumulate(random.Random(1).choices([20, 33, 40, 250], k=FRAMES - 1), initial=0))


def other(codec, options=None, **rest):
    return {"codec": codec, "options": {"g": "12", "b": "1M", **(options or {})}, **rest}


def copied(suffix, *arguments, before=(), **how):
    """An MP4 or other video, cut or wrapped anew by the ffmpeg program."""

    def make(path):
        source = write_video(path.with_name("source" + suffix), FRAMES, **how)
        ffmpeg(*before, "-i", source, "-c", "copy", *arguments, path)

    return make


def beheaded(**how):
    def make(path):
        write_video(path, FRAMES, **how)
        path.write_bytes(path.read_bytes()[packet_places(path)[5][0] :])

    return make


def joined(path):
    parts = [write_video(path, FRAMES // 2, first=first, **x264()).read_bytes() for first in (0, FRAMES // 2)]
    path.write_bytes(b"".join(parts))


def edited(*starts, **how):
    """An MP4 whose edit list shows 0.9 s from each of these frames on."""

    def make(path):
        data = bytearray(write_video(path, FRAMES, **how).read_bytes())
        edits = b"".join(struct.pack(">III", 900, (start + 2) * 512, 1 << 16) for start in starts)
        at = data.rindex(b"elst")
        data[at + 8 : at + 24] = struct.pack(">I", len(starts)) + edits
        for box in (b"moov", b"trak", b"edts", b"elst"):
            at = data.rindex(box) - 4
            data[at : at + 4] = (int.from_bytes(data[at : at + 4]) + len(edits) - 12).to_bytes(4)
        path.write_bytes(data)

    return make


def then_in_stored_order(path, **how):
    """A sound MP4, joined to one whose times ignore its B-frames."""
    first = write_video(path.with_name("first.mp4"), FRAMES // 2, **how)
    raw = write_video(path.with_name("second.h264"), FRAMES // 2, first=FRAMES // 2, **x264())
    stamps = ["-bsf:v", "setts=pts=DTS", "-video_track_timescale", 15360]
    ffmpeg("-r", 30, "-i", raw, "-c", "copy", *stamps, second := raw.with_suffix(".mp4"))
    return concatenated(path, [first, second])


def vp8_with_hidden_frames(path):
    source = write_video(path.with_name("source.mp4"), FRAMES, paint=lambda n, *size: numbered_frame(n // 25, *size))
    for turn in (1, 2):
        encoder = ["-c:v", "libvpx", "-auto-alt-ref", 1, "-lag-in-frames", 16, "-passlogfile", path, "-pass", turn]
        ffmpeg("-i", source, "-vf", "noise=alls=8:allf=t", *encoder, path)


# Seeking must serve these.
SOUGHT = {
    "b-pyramid.mp4": x264(),
    "no-b-frames.mov": x264("bframes=0"),
    "16-b-frames.mp4": x264("bframes=16:keyint=40"),
    "open-gop.mp4": x264("open-gop=1"),
    "all-keyframes.mp4": x264("keyint=1"),
    "444.mp4": x264(pix_fmt="yuv444p"),
    "10-bit.mkv": x264(pix_fmt="yuv420p10le"),
    "negative-offsets.mp4": x264(muxer_options={"movflags": "negative_cts_offsets"}),
    "no-edit-list.mp4": x264(muxer_options={"use_editlist": "0"}),
    "fragmented.mp4": x264(muxer_options={"movflags": "frag_keyframe+empty_moov"}),
    "dash.mp4": x264(muxer_options={"movflags": "frag_keyframe+dash+global_sidx"}),
    "variable-rate.mp4": x264(times=UNEVEN),
    "variable-rate.mkv": x264(times=UNEVEN),
    "slow.mp4": x264(fps=Fraction(1, 3)),
    "ntsc.mkv": x264(fps=Fraction(30000, 1001)),
    "open-gop.mkv": x264("open-gop=1"),
    "no-duration.mkv": x264(muxer_options={"live": "1"}),
    "h264.ts": x264(),
    "h264.flv": x264(),
    "interlaced.ts": x264("interlaced=1"),
    "edit-list.mp4": copied(".mp4", before=["-ss", 0.55], **x264()),
    "edit-list-hevc.mp4": copied(".mp4", before=["-ss", 0.55], **x265()),
    "late-start.mp4": copied(".mp4", "-output_ts_offset", 10, **x264()),
    "clock-wraps.ts": copied(".mp4", "-output_ts_offset", 95441, **x264()),
    "mid-gop.ts": beheaded(**x264()),
    "mid-open-gop.ts": beheaded(**x264("open-gop=1")),
    "mid-gop-hevc.ts": beheaded(**x265()),
    "rgb.mp4": x264(codec="libx264rgb", pix_fmt="rgb24"),
    "hevc.mp4": x265(),
    "hevc.mkv": x265(pix_fmt="yuv420p10le"),
    "hevc-layers.ts": x265("temporal-layers=3"),
    "hevc-leading.mp4": x265("open-gop=0:min-keyint=12:radl=2"),
    "vp8.webm": other("libvpx"),
    "vp9.webm": other("libvpx-vp9", {"cpu-used": "8"}),
    "av1.mp4": other("libsvtav1", {"preset": "12"}),
    "mpeg2.ts": other("mpeg2video", {"bf": "2"}),
    "mpeg4.mp4": other("mpeg4", {"bf": "2"}),
    "prores.mov": other("prores", pix_fmt="yuv422p10le"),
    "mjpeg.mov": other("mjpeg", pix_fmt="yuvj420p"),
}
DOUBTFUL = {
    "intra-refresh.mp4": x264("intra-refresh=1:bframes=0"),
    "times-in-stored-order.mp4": copied(".h264", "-bsf:v", "setts=pts=DTS", **x264()),
    "three-edits.mp4": edited(5, 40, 70, **x264()),
    "repeated-edits.mp4": edited(24, 24, 0, 30, **x264()),
    "clock-restarts.ts": joined,
    "hidden-frames.webm": vp8_with_hidden_frames,
    "h264.avi": x264(),
    "mpeg4.avi": other("mpeg4", {"bf": "2"}),
    "raw.h264": x264(),
    "raw.hevc": x265(),
    "raw.m2v": other("mpeg2video", {"bf": "2"}),
    "raw.obu": other("libsvtav1", {"preset": "12"}, fps=25),
    "raw.mjpeg": other("mjpeg", pix_fmt="yuvj420p", fps=25),
    "raw.y4m": {"codec": "rawvideo"},
    "program-stream.mpg": other("mpeg2video", {"bf": "2"}),
    "windows.wmv": other("wmv2"),
    "animation.gif": {"codec": "gif", "pix_fmt": "rgb8", "fps": 25},
}


@pytest.fixture(scope="module", params=[*SOUGHT, *DOUBTFUL])
def video(request, tmp_path_factory):
    path, how = tmp_path_factory.mktemp("video") / request.param, (SOUGHT | DOUBTFUL)[request.param]
    how(path) if callable(how) else write_video(path, FRAMES, **how)
    return path


def test_frames_are_numbered_as_by_the_ffmpeg_program(video):
    shown = [number_of(rgb) for rgb in ffmpeg_frames(video, 64, 64)]
    if video.name == "mid-gop-hevc.ts":  # old releases also show the grey frames before the first keyframe
        shown = shown[shown.index(12) :]
    decoder = InProcess()
    for span, planner in [(Span(40, 69), Take(5)), (Span(), ALL), (Span(71), Take(3)), (Span(11, 13), ALL)]:
        clip = decoder.sample(video, span, planner, batch=1)
        assert (clip.start_frame, clip.end_frame) == (span.start_frame or 0, span.end_frame or len(shown) - 1)
        assert numbers(clip) == tuple(shown[number] for number in clip.indices)
        assert Flag.DAMAGED_FRAMES not in clip.flags or video.name == "clock-restarts.ts"


def test_frames_have_their_true_times(video):
    clip = sample(video, planner=ALL)
    how = (SOUGHT | DOUBTFUL)[video.name]
    how = {"fps": 30} if callable(how) else how
    expected = [stamp / 1000 for stamp in UNEVEN] if "times" in how else np.array(clip.indices) / how.get("fps", 30)
    slack = 0.14 if "edits" in video.name else 0.0011  # FFmpeg leaves a gap of a few frames between two edits
    assert clip.seconds == pytest.approx([float(seconds) for seconds in expected], abs=slack)


def _found(reader, span, count):
    frames, _ = cut(reader.timeline(span), span)
    pictures = [_samples(decoded.frame) for decoded in reader.frames(choose(frames, count))]
    return frames.first, list(frames.ticks[:-1]), pictures


def _is_beyond_nvdec(name, container):
    formats = ("yuv420p", "yuv420p10le")
    decodable = container.codec in ("h264", "hevc", "vp9") and container.stream.codec_context.pix_fmt in formats
    return not decodable or "open-gop" in name or name == "mid-gop.ts"


def _samples(frame):
    """The decoded bytes, less the padding at the end of each row."""
    depth = (frame.format.components[0].bits + 7) // 8
    return [np.frombuffer(p, np.uint8).reshape(p.height, -1)[:, : p.width * depth].tobytes() for p in frame.planes]


@pytest.mark.parametrize("nvdec", [None, AsOnGpu()], ids=["cpu", "as-on-gpu"])
def test_seeking_gives_the_very_frames_of_a_sequential_decode_or_doubts(video, nvdec):
    chance = random.Random(video.name)
    with closing(LocalFile(video)) as source, closing(Container(source, 1 << 20)) as container:
        plain, seeking = SequentialReader(container), None
        whole = plain.timeline(Span())
        for _ in range(25):
            span = Span(*sorted(chance.choices(range(whole.count), k=2)))
            if chance.random() < 0.4:
                span = Span(None, None, *sorted(chance.uniform(0, whole.duration) for _ in range(2)))
            count = chance.choice([1, 2, 5, 20, FRAMES])
            try:
                if seeking is None or chance.random() < 0.3:
                    container.rewind()
                    seeking = SeekingReader(container)
                    seeking.nvdec = None if seeking.opening.frame.interlaced_frame else nvdec
                assert _found(seeking, span, count) == _found(plain, span, count), (span, count)
            except SeekUnreliable:
                if video.name in SOUGHT and not (nvdec and _is_beyond_nvdec(video.name, container)):
                    raise
        plain.close()


@pytest.mark.parametrize("nvdec", [None, AsOnGpu()], ids=["cpu", "as-on-gpu"])
@pytest.mark.parametrize("start", ["", "bframes=0"])
def test_times_that_go_wrong_half_way_give_no_wrong_frame(tmp_path, start, nvdec):
    path = then_in_stored_order(tmp_path / "a.mp4", **x264(start))
    with closing(Video(LocalFile(path), 1 << 20, nvdec)) as video:
        for span, count in product([Span(), Span(30, 90), Span(55, 99)], [1, 2, 3, 4, 8]):
            clip = video.sample(span, Take(count))
            assert tuple(map(number_of, clip.pixels)) == clip.indices


def test_a_second_sample_description_counts_for_every_clip_of_an_open_video(tmp_path):
    parts = [write_video(tmp_path / f"{at}.mp4", 48, **x264(how)) for at, how in enumerate(["", "sar=2/1"])]
    with (
        av.open(str(parts[0])) as first,
        av.open(str(parts[1])) as second,
        av.open(str(tmp_path / "a.mp4"), "w") as out,
    ):
        stream = out.add_stream_from_template(first.streams.video[0])
        early, late = ([packet for packet in part.demux(video=0) if packet.size] for part in (first, second))
        extradata = second.streams.video[0].codec_context.extradata
        change = av.packet.PacketSideData(av.packet.packet_sidedata_type_from_literal("new_extradata"), len(extradata))
        change.update(extradata)
        late[0].set_sidedata(change)
        for packet in late:
            packet.pts, packet.dts = packet.pts + 48 * 512, packet.dts + 48 * 512
        for packet in early + late:
            packet.stream = stream
            out.mux(packet)
    decoder = InProcess()
    assert [decoder.sample(tmp_path / "a.mp4", Span(74, 90), batch=1).pixels.shape[2] for _ in range(2)] == [128, 128]


@pytest.mark.parametrize("name", ["one.mp4", "one.mkv", "one.ts", "one.avi", "one.h264"])
def test_a_single_frame_is_a_clip(tmp_path, name):
    clip = sample(write_video(tmp_path / name, 1, first=77))
    assert (clip.indices, clip.seconds, numbers(clip), clip.flags) == ((0,), (0,), (77,), ())


def test_a_title_that_is_not_utf8_does_no_harm(tmp_path):
    title = os.fsdecode("title=机器人".encode("gbk"))
    ffmpeg("-i", write_video(tmp_path / "a.mp4"), "-c", "copy", "-metadata", title, tmp_path / "titled.mkv")
    assert sample(tmp_path / "titled.mkv").end_frame == 29


def test_ten_seconds_at_two_frames_a_second_are_sampled_at_the_centres_of_their_bins(tmp_path):
    clip = sample(write_video(tmp_path / "a.mp4", 620), Span(300, 599), Take(20))
    assert clip.indices == numbers(clip) == tuple(np.linspace(300, 599, 20).round())
    assert clip.seconds[:2] == pytest.approx((0, 0.533), abs=0.001)
    assert clip.duration == 10


def test_a_plan_of_windows_gives_a_split_that_tiles_the_span(tmp_path):
    split = sample(write_video(tmp_path / "a.mp4", 100), Span(10, 110), Take(windows=3))
    assert [(window.start_frame, window.end_frame) for window in split.windows] == [(10, 39), (40, 69), (70, 99)]
    assert [window.start_seconds for window in split.windows] == [0, 1, 2]
    assert split.flags == (Flag.RANGE_CLAMPED,)


def test_the_key_follows_range_size_and_content(tmp_path):
    path, decoder = write_video(tmp_path / "a.mp4"), InProcess()
    asks = [(Span(), Take()), (Span(1), Take()), (Span(), Take(5)), (Span(), Take(4, 32, 32))]
    keys = [decoder.sample(path, *ask, batch=1).key for ask in asks]
    assert decoder.sample(path, batch=1).key == keys[0]
    overwritten = decoder.sample(write_video(path, first=500), batch=2)
    assert len({*keys, overwritten.key}) == 5
    assert numbers(overwritten)[0] == 500


@pytest.mark.parametrize(
    ("paint", "flags"),
    [
        (lambda number, width, height: np.full((height, width, 3), 5, np.uint8), (Flag.BLACK_FRAMES,)),
        (lambda number, width, height: numbered_frame(9), (Flag.FROZEN_FRAMES,)),
        (lambda number, width, height: numbered_frame(number) * (number > 15), ()),
    ],
)
def test_a_clip_with_nothing_to_see_is_flagged(tmp_path, paint, flags):
    assert sample(write_video(tmp_path / "a.mp4", paint=paint, options={"crf": "10"})).flags == flags


def test_asking_for_the_gpu_gives_the_same_frames_with_or_without_one(tmp_path):
    path = write_video(tmp_path / "a.mp4", 60, width=256, height=144, **x264())
    asked, plain = InProcess(gpu=0).sample(path, Span(20, 50)), sample(path, Span(20, 50))
    assert asked.indices == plain.indices
    assert np.abs(asked.pixels.astype(int) - plain.pixels).mean() < 2
