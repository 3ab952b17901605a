"""Write frames and sound as an MP4 file in memory: H.264 and AAC, the same bytes on every run."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, pairwise
from typing import Any, Literal

import av
from av import AudioFrame, VideoFrame
from av.bitstream import BitStreamFilterContext
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc

from clipmill.video.cut.picture import Picture
from clipmill.video.decode.sound import RATE
from clipmill.video.demux.container import Container
from clipmill.video.pool.heartbeat import heartbeat

Preset = Literal["ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow", "slower", "veryslow"]

_MATRIX_TAGS = {Colorspace.ITU709: 1, Colorspace.ITU601: 6}  # as H.273 numbers them
_SOUND_BITS_A_SECOND = 128_000
_EVEN_SECONDS = Fraction(1, 1000)  # Matroska and FLV round an even rate's times by so much
# Only slices and parameter sets pass, since cameras put their position and serial number into the other units.
_PICTURES_ONLY = (
    "h264_mp4toannexb,filter_units=pass_types=1|5|7|8,h264_metadata=sample_aspect_ratio=1/1:video_full_range_flag=0"
    ":colour_primaries=1:transfer_characteristics=1:matrix_coefficients={}"
)


@dataclass(frozen=True)
class Encoding:
    size: int | None = None  # the most that the shorter side may be
    fps: Fraction | None = None  # None keeps every frame and its time
    crf: int = 18
    preset: Preset = "veryfast"
    sound: bool = True
    crop_borders: bool = False
    frames: tuple[int, ...] | None = None  # the lengths that a clip may have
    multiple_of: int | None = None  # what both sides must divide by


class Mp4:
    """A new file, which has none of its source's tags, chapters or other tracks. It takes its pictures first."""

    def __init__(self, picture: Picture, tick: Fraction, sound_layout: str | None) -> None:
        self._picture, self._tick, self._sound_layout = picture, tick, sound_layout
        self._file = io.BytesIO()
        # The sound comes after all frames, so the muxer must hold them back to interleave the two.
        muxing = {"max_interleave_delta": "0", "movie_timescale": str(tick.denominator)}
        self._output = av.open(self._file, "w", format="mp4", container_options=muxing)

    def encode(self, frames: Iterable[VideoFrame], times: Sequence[int], encoding: Encoding) -> None:
        """`times` says when each frame appears, in ticks from 0, and then when the last one ends."""
        durations, box = {start: stop - start for start, stop in pairwise(times)}, self._picture.box
        # Without `cpu-independent`, the bytes differ between processors, and with AVX-512 even between runs.
        options = {"crf": str(encoding.crf), "preset": encoding.preset, "x264-params": "cpu-independent=1"}
        if (max(durations.values()) - min(durations.values())) * self._tick > _EVEN_SECONDS:
            options["bf"] = "0"  # MP4 adds up durations in the order of storage, so B-frames would falsify the length
        rate = (len(durations) / (times[-1] * self._tick)).limit_denominator(1001)
        stream = self._output.add_stream("libx264", rate or 1, options, time_base=self._tick)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = box.width, box.height, "yuv420p"
        context.thread_count = 1  # there is a process for each core
        context.colorspace, context.color_range = _MATRIX_TAGS[self._picture.matrix], ColorRange.MPEG
        context.color_primaries, context.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        self._add_sound_stream()
        for frame, start in zip(chain(frames, [None]), times, strict=True):
            if frame is not None:
                frame.pts, frame.time_base = start, self._tick
            for packet in stream.encode(frame):
                packet.duration = durations[packet.pts or 0]
                self._output.mux(packet)

    def copy(self, source: Container, origin: int) -> bool:
        """Take all of an H.264 stream's pictures as they are coded. If that cannot be done, the file is of no use."""
        box, rules = self._picture.box, source.bitstream
        stream = self._output.add_mux_stream("h264", width=box.width, height=box.height, time_base=self._tick)
        self._add_sound_stream()
        source.expect(0)
        try:
            units = BitStreamFilterContext(_PICTURES_ONLY.format(_MATRIX_TAGS[self._picture.matrix]), source.stream)
            for packet in source.packets():
                heartbeat()
                if packet.is_keyframe and (not rules.is_idr(data := bytes(packet)) or rules.changes_parameters(data)):
                    return False  # to seek in an open GOP takes a recovery point, which does not pass
                passed: Any
                for passed in units.filter(packet):
                    passed.stream, passed.time_base = stream, self._tick
                    passed.pts, passed.dts = passed.pts - origin, passed.dts - origin
                    self._output.mux(passed)
        except av.FFmpegError:  # the filters and the muxer are stricter than a decoder
            return False
        return not source.parameters_change

    def _add_sound_stream(self) -> None:
        if layout := self._sound_layout:
            self._sound = self._output.add_stream("aac", RATE, layout=layout, bit_rate=_SOUND_BITS_A_SECOND)

    def add_sound(self, frames: Iterable[AudioFrame]) -> bool:
        """Whether there was any. The muxer leaves out a track that stays empty."""
        frame = None
        for frame in frames:
            self._output.mux(self._sound.encode(frame))
        self._output.mux(self._sound.encode())
        return frame is not None

    def finish(self) -> memoryview:
        self._output.close()
        return self._file.getbuffer()
