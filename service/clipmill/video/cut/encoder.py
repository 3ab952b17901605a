"""Write frames and sound as an MP4 file in memory: H.264 and AAC, the same bytes on every run."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Literal

import av
from av import AudioFrame, VideoFrame
from av.video.frame import PictureType
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc

from clipmill.video.cut.picture import Picture
from clipmill.video.cut.sound import RATE

Preset = Literal["ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow", "slower", "veryslow"]

_MATRIX_TAGS = {Colorspace.ITU709: 1, Colorspace.ITU601: 6}  # as H.273 numbers them
_SOUND_BITS_A_SECOND = 128_000
_EVEN_SECONDS = Fraction(1, 1000)  # Matroska and FLV round an even rate's times by so much


@dataclass(frozen=True)
class Encoding:
    size: int | None = None  # the most that the shorter side may be
    fps: Fraction | None = None  # None keeps every frame and its time
    crf: int = 18
    preset: Preset = "veryfast"
    sound: bool = True
    crop_borders: bool = False


class Encoder:
    """`times` says when each frame appears, in ticks from 0, and then when the last one ends."""

    def __init__(
        self, encoding: Encoding, picture: Picture, times: Sequence[int], tick: Fraction, sound_layout: str | None
    ) -> None:
        self._file = io.BytesIO()
        self._tick, self._starts = tick, iter(times)
        self._durations = {start: stop - start for start, stop in pairwise(times)}
        # Without `cpu-independent`, the bytes differ between processors, and with AVX-512 even between runs.
        options = {"crf": str(encoding.crf), "preset": encoding.preset, "x264-params": "cpu-independent=1"}
        if (max(self._durations.values()) - min(self._durations.values())) * tick > _EVEN_SECONDS:
            options["bf"] = "0"  # MP4 adds up durations in the order of storage, so B-frames would falsify the length
        # The sound comes after all frames, so the muxer must hold them back to interleave the two.
        muxing = {"max_interleave_delta": "0", "movie_timescale": str(tick.denominator)}
        self._output = av.open(self._file, "w", format="mp4", container_options=muxing)
        rate = (len(self._durations) / (times[-1] * tick)).limit_denominator(1001)
        self._video = self._output.add_stream("libx264", rate or 1, options, time_base=tick)
        context = self._video.codec_context
        context.width, context.height, context.pix_fmt = picture.box.width, picture.box.height, "yuv420p"
        context.thread_count = 1  # there is a process for each core
        context.colorspace, context.color_range = _MATRIX_TAGS[picture.matrix], ColorRange.MPEG
        context.color_primaries, context.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        if sound_layout:
            self._sound = self._output.add_stream("aac", RATE, layout=sound_layout, bit_rate=_SOUND_BITS_A_SECOND)

    def add_frame(self, frame: VideoFrame) -> None:
        # x264 would obey the type that the frame had in its source.
        frame.pts, frame.time_base, frame.pict_type = next(self._starts), self._tick, PictureType.NONE
        self._encode(frame)

    def _encode(self, frame: VideoFrame | None) -> None:
        for packet in self._video.encode(frame):
            packet.duration = self._durations[packet.pts or 0]
            self._output.mux(packet)

    def add_sound(self, frames: Iterable[AudioFrame]) -> bool:
        """Whether there was any. The muxer leaves out a track that stays empty."""
        frame = None
        for frame in frames:
            self._output.mux(self._sound.encode(frame))
        self._output.mux(self._sound.encode())
        return frame is not None

    def finish(self) -> memoryview:
        self._encode(None)
        self._output.close()
        return self._file.getbuffer()
