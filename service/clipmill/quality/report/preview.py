"""Encode a clip as a small video for the page. It runs in a decoder process."""

import io
import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import av
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image

from clipmill.clip import Span
from clipmill.schema.result import Result
from clipmill.video.cut.picture import Picture
from clipmill.video.decode.reader import Reader
from clipmill.video.image.transform import to_rgb
from clipmill.video.pool.heartbeat import heartbeat
from clipmill.video.sampling import progressive
from clipmill.video.timeline import Timeline, choose
from clipmill.video.video import Video

_MOST_FRAMES, _LEAST_BYTES_A_FRAME = 360, 150
_BITS_A_PIXEL = 0.03
_LONGEST_SHORT_SIDE = 360
_STILL_SIDE = 160
_MILLISECOND = Fraction(1, 1000)
# Chromium and Firefox bring their own decoder for VP9, but for H.264 they may depend on the system.
_VP9 = {"deadline": "realtime", "cpu-used": "7", "crf": "34", "g": "120", "lag-in-frames": "0"}
_MATRIX_TAGS = {Colorspace.ITU709: 1, Colorspace.ITU601: 6}  # as H.273 numbers them


class Preview(NamedTuple):
    webm: bytes
    still: bytes
    """The middle frame, as WebP."""
    width: int
    height: int
    frames: list[int]
    """The numbers of those that it holds."""
    milliseconds: list[int]
    """When each appears, and then when the last one ends."""


def preview(result: Result, most_bytes: int, video: Video) -> Preview | str:
    """Or why there is none."""
    return video.read(Span(result.start_frame, result.end_frame), partial(_preview, result, most_bytes))


def _preview(result: Result, most_bytes: int, reader: Reader, frames: Timeline) -> Preview | str:
    seen = result.details.frames.indices
    if not all(frames.first <= number <= frames.last for number in seen):
        return "the video does not have the frames that the result names"
    most = max(2, min(_MOST_FRAMES, most_bytes // _LEAST_BYTES_A_FRAME))
    wanted = {frames.first, *choose(frames, most), *seen[:: math.ceil(len(seen) / most) or 1]}
    numbers = sorted(wanted) if frames.count > most else range(frames.first, frames.last + 1)
    times = [-1]
    for number in (*numbers, frames.last + 1):
        times.append(max(times[-1] + 1, round(1000 * frames.seconds(number))))
    aim, shape = 0.72 * most_bytes, reader.opening.display_size
    side = min(math.sqrt(8 * aim / len(numbers) / _BITS_A_PIXEL * min(shape) / max(shape)), _LONGEST_SHORT_SIDE, *shape)
    for _ in range(3):  # the encoder overshoots its rate, mostly by 10 to 30%
        made = _encode(reader, frames, numbers, times[1:], aim, max(2, round(side)))
        if (size := len(made.webm) + len(made.still)) <= most_bytes:
            return made
        cut = 0.7 * most_bytes / size
        aim, side = aim * cut, side * math.sqrt(cut)
    return f"it does not fit into {most_bytes:,} bytes; raise --preview-mb, or lower --sample"


def _encode(
    reader: Reader, frames: Timeline, numbers: Sequence[int], times: list[int], aim: float, side: int
) -> Preview:
    file, still, picture = io.BytesIO(), io.BytesIO(), None
    durations = {start: stop - start for start, stop in pairwise(times)}
    with av.open(file, "w", format="webm") as output:
        rate = Fraction(1000 * len(numbers), times[-1]).limit_denominator(1001)
        stream = output.add_stream("libvpx-vp9", rate or 1, _VP9, time_base=_MILLISECOND)
        assert isinstance(stream, av.VideoStream)

        def write(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = durations[packet.pts or 0]
                output.mux(packet)

        for time, decoded in zip(times, progressive(reader, frames, numbers), strict=False):
            heartbeat()
            size = decoded.display_size
            if picture is None:
                picture = Picture.of(decoded, None, side)
                context = stream.codec_context
                context.width, context.height, context.pix_fmt = picture.box.width, picture.box.height, "yuv420p"
                context.colorspace, context.color_range = _MATRIX_TAGS[picture.matrix], ColorRange.MPEG
                context.bit_rate, context.thread_count = max(1000, round(8000 * aim / times[-1])), 1
            if decoded.number == numbers[len(numbers) // 2]:
                width, height = (max(2, round(length * _STILL_SIDE / max(size))) for length in size)
                Image.fromarray(to_rgb(decoded, size, width, height)).save(still, "WEBP", quality=50)
            frame = picture.frame(decoded)
            frame.pts, frame.time_base, frame.pict_type = time, _MILLISECOND, PictureType.NONE
            frame.duration = durations[time]
            write(frame)
        write(None)
    assert picture is not None
    return Preview(file.getvalue(), still.getvalue(), picture.box.width, picture.box.height, [*numbers], times)
