"""NVDEC gives each video its own frames. FFmpeg's software decoders stand in for the GPU's."""

from contextlib import closing

import av
import pytest

from clipmill.clip import Flag, Span
from clipmill.storage.local import LocalFile
from clipmill.video.decode.codec import Codec
from clipmill.video.video import Video
from tests.support.decoding import AsOnGpu, concatenated, packet_places
from tests.support.videos import Take, number_of, write_video, x264, x265

KINDS = {
    "h264.mp4": x264(),
    "h264.ts": x264(),
    "no-b-frames.mp4": x264("bframes=0"),
    "hevc.mp4": x265(),
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "12", "cpu-used": "8"}},
}


def decoded(path, span, nvdec, count=4):
    with closing(Video(LocalFile(path), 1 << 24, nvdec)) as video:
        clip = video.sample(span, Take(count, 64, 64))
    return clip, clip.pixels.tobytes()


def joined(path, *hows):
    """Videos of 24 frames each, end to end."""
    parts = [write_video(path.with_stem(f"part-{at}"), 24, first=24 * at, **how) for at, how in enumerate(hows)]
    return concatenated(path, parts)


def used_the_gpu(path, span, nvdec, count=4):
    """Either way, the frames are those that the CPU gives."""
    (clip, pixels), (plain, plain_pixels) = (decoded(path, span, each, count) for each in (nvdec, None))
    assert (clip.indices, clip.flags, pixels) == (plain.indices, plain.flags, plain_pixels)
    return "nvdec" in clip.timings


@pytest.mark.parametrize("name", KINDS)
def test_a_videos_clips_share_a_decoder_and_no_other_video_gets_it(tmp_path, name):
    paths = [write_video(tmp_path / f"{first}-{name}", 60, first=first, **KINDS[name]) for first in (0, 1000)]
    nvdec = AsOnGpu()
    for path in paths:
        with closing(Video(LocalFile(path), 1 << 24, nvdec)) as video:
            for span, count in [(Span(), 4), (Span(0, 0), 1), (Span(13, 14), 2), (Span(57), 3), (Span(5, 40), 36)]:
                clip = video.sample(span, Take(count, 64, 64))
                assert "nvdec" in clip.timings
                assert clip.pixels.tobytes() == decoded(path, span, None, count)[1]
    assert nvdec.made == 2


@pytest.mark.parametrize("name", ["h264.mp4", "hevc.mp4"])
def test_only_keyframes_and_wanted_frames_come_out(tmp_path, monkeypatch, name):
    path, decode, came_out = write_video(tmp_path / name, 60, **KINDS[name]), Codec.decode, []
    with closing(Video(LocalFile(path), 1 << 24, AsOnGpu())) as video:
        monkeypatch.setattr(Codec, "decode", lambda *given: came_out.extend(frames := decode(*given)) or frames)
        assert video.sample(Span(), Take(3)).indices == (0, 30, 59)
    assert [number_of(frame.to_ndarray(format="rgb24")) for frame in came_out] == [0, 24, 30, 48, 59]


def test_an_h264_decoder_is_never_flushed_or_ended(tmp_path):
    """After either, FFmpeg would build NVDEC's decoder anew."""
    path, nvdec = write_video(tmp_path / "a.mp4", 60, **x264()), AsOnGpu()
    assert used_the_gpu(path, Span(), nvdec)
    codec = nvdec._kept
    with av.open(str(path)) as video:
        later = [packet for packet in video.demux(video=0) if packet.size][1:8]
        codec.context.skip_frame = "DEFAULT"
        frames = [frame for packet in later for frame in codec.context.decode(packet)]
    assert frames, "the IDR picture that these frames refer to was forgotten"


def test_parameters_that_one_video_changes_do_not_reach_the_next(tmp_path):
    plain, nvdec = write_video(tmp_path / "plain.ts", 24, **x264()), AsOnGpu()
    assert used_the_gpu(joined(tmp_path / "changing.ts", x264(), x264("cabac=0")), Span(), nvdec)
    assert used_the_gpu(plain, Span(), nvdec)
    assert nvdec.made == 2


@pytest.mark.parametrize(("codec", "hlg"), [(x264, "alternative-transfer=arib-std-b67"), (x265, "atc-sei=18")])
def test_hdr_that_one_video_turns_to_does_not_reach_the_next(tmp_path, codec, hlg):
    tags = "colorprim=bt2020:transfer=bt2020-10:colormatrix=bt2020nc:open-gop=0:"
    nvdec = AsOnGpu()
    assert used_the_gpu(joined(tmp_path / "turning.ts", codec(tags), codec(tags + hlg)), Span(), nvdec)
    assert used_the_gpu(write_video(tmp_path / "plain.ts", 24, **codec(tags)), Span(), nvdec)


def test_the_last_frames_keep_a_pixel_aspect_that_has_just_changed(tmp_path):
    assert used_the_gpu(joined(tmp_path / "a.ts", x264(), x264("sar=2/1")), Span(20, 30), AsOnGpu(), 11)


def test_parameters_that_stand_only_in_the_first_packet_count_later_on(tmp_path):
    stale = write_video(tmp_path / "stale.mp4", 48, **x264())
    true = write_video(tmp_path / "true.mp4", 48, **x264("chroma-qp-offset=8:repeat-headers=1"))
    with av.open(str(stale)) as wrapping, av.open(str(true)) as source, av.open(str(tmp_path / "a.mp4"), "w") as output:
        stream = output.add_stream_from_template(wrapping.streams.video[0])
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                output.mux(packet)
    assert not used_the_gpu(tmp_path / "a.mp4", Span(25, 40), AsOnGpu())


def test_what_the_gpu_cannot_do_goes_to_the_cpu_and_harms_no_later_clip(tmp_path):
    good = write_video(tmp_path / "good.mp4", 60, **x264())
    data, (start, size) = bytearray(good.read_bytes()), packet_places(good)[13]
    data[start + 5 : start + size] = b"\x01" * (size - 5)
    (damaged := tmp_path / "damaged.mp4").write_bytes(data)
    assert Flag.DAMAGED_FRAMES in decoded(damaged, Span(12, 23), None)[0].flags
    open_gop = write_video(tmp_path / "open.mp4", 60, **x264("open-gop=1"))
    full_colour = write_video(tmp_path / "444.mp4", 60, **x264(pix_fmt="yuv444p"))
    nvdec = AsOnGpu()
    for path in (damaged, open_gop, full_colour):
        assert not used_the_gpu(path, Span(12, 23), nvdec)
        assert used_the_gpu(good, Span(12, 23), nvdec)
