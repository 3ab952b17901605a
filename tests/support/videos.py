"""Videos whose frames show their own number, and planners that a decoder process can import."""

import os
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np

from clipmill.clip import FramePlan

_BITS = 16


def numbered_frame(number, width=64, height=64):
    """The top half is the number in black and white bars. The bottom has a red left and a moving blue right."""
    rgb = np.zeros((height, width, 3), np.uint8)
    bits = (number >> (np.arange(width) * _BITS // width)) & 1
    rgb[: height // 2] = (bits * 255)[None, :, None]
    rgb[height // 2 :, : width // 2] = (200, 40, 40)
    rgb[height // 2 :, width // 2 :] = (40, 40, 200)
    rgb[height // 2 :, width // 2 :, 1] = (np.arange(width - width // 2) * 4 + number * 3) % 160
    return rgb


def number_of(rgb):
    """The number that an upright frame shows, at any size."""
    height, width, _ = rgb.shape
    return sum(int(rgb[height // 4, (2 * bit + 1) * width // (2 * _BITS)].mean() > 127) << bit for bit in range(_BITS))


def write_video(
    path, frames=30, *, fps=30, width=64, height=64, codec="libx264", pix_fmt="yuv420p", options=None, first=0,
    times=None, muxer=None, muxer_options=None, prepare=None, paint=numbered_frame,
):  # fmt: skip
    """Write frames numbered from `first`, and return the path. The suffix picks the container.

    `times` gives each frame's time in milliseconds. `prepare` may change the stream before it is opened.
    """
    with av.open(str(path), "w", format=muxer, options=muxer_options) as output:
        stream = output.add_stream(codec, rate=Fraction(fps), options=options or {})
        context = stream.codec_context
        context.width, context.height, context.pix_fmt, context.thread_count = width, height, pix_fmt, 1
        if times is not None:
            context.time_base = Fraction(1, 1000)
        if prepare is not None:
            prepare(stream)
        for at, stamp in enumerate(range(frames) if times is None else times):
            frame = av.VideoFrame.from_ndarray(paint(first + at, width, height), format="rgb24")
            frame.pts, frame.time_base = stamp, 1 / Fraction(fps) if times is None else Fraction(1, 1000)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    if codec == "libsvtav1" and hasattr(os, "sched_setscheduler"):
        # Under root it leaves its caller at real-time priority, and every later test would starve the machine.
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return path


def x264(parameters="", **rest):
    return {"options": {"x264-params": f"keyint=12:scenecut=0:b-adapt=0:{parameters}"}, **rest}


def x265(parameters="", **rest):
    fixed = "keyint=12:scenecut=0:b-adapt=0:bframes=4:log-level=none:pools=none:frame-threads=1"
    return {"codec": "libx265", "options": {"x265-params": f"{fixed}:{parameters}", "preset": "superfast"}, **rest}


@dataclass(frozen=True)
class Take:
    """A planner: `count` frames, at the display size unless another is given."""

    count: int = 4
    width: int | None = None
    height: int | None = None
    windows: int = 1

    def __call__(self, shape):
        return FramePlan(self.count, self.width or shape.width, self.height or shape.height, windows=self.windows)
