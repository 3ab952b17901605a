"""The benchmark's videos, and the endless streams of 10-second clips that are cut from them."""

import itertools
import os
import random
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from PIL import Image

FPS = 30
CLIP_FRAMES = 10 * FPS
_GOP = 250
_LONG_FRAMES = 120 * FPS


@dataclass(frozen=True)
class Cut:
    path: Path
    start_frame: int

    @property
    def end_frame(self):
        return self.start_frame + CLIP_FRAMES - 1


class Footage:
    """H.264 at 30 frames a second and 6 Mb/s for 1080p, with B-frames and a keyframe every 250 frames."""

    def __init__(self, folder: Path, width: int, height: int):
        self.width, self.height = width, height
        self._short = folder / f"short-{width}x{height}.mp4"
        self._long = folder / f"long-{width}x{height}.mp4"
        if not self._long.exists():
            _encode(self._short, CLIP_FRAMES + 10, width, height)
            _repeat_first_gop(self._short, self._long.with_suffix(".part"))
            self._long.with_suffix(".part").rename(self._long)

    def pre_cut(self):
        """Clips that are nearly whole files. The files have many names, so that none is still open."""
        for number in itertools.count():
            path = self._short.with_stem(f"{self._short.stem}-{number % 2000}")
            if not path.exists():
                os.link(self._short, path)
            yield Cut(path, number % 10)

    def ranges(self):
        """Clips spread evenly over one file of two minutes, in no order."""
        starts = np.linspace(0, _LONG_FRAMES - CLIP_FRAMES, 32).astype(int).tolist()
        shuffler = random.Random(0)
        while True:
            yield from (Cut(self._long, start) for start in shuffler.sample(starts, len(starts)))


def _texture(width, height, seed):
    """Detail at every scale, as in a landscape."""
    noise = np.random.default_rng(seed)
    layers = [
        Image.fromarray(noise.integers(0, 256, (height // size + 1, width // size + 1, 3), dtype=np.uint8))
        for size in (4, 16, 64, 256)
    ]
    return np.mean([layer.resize((width, height), Image.Resampling.BICUBIC) for layer in layers], 0).astype(np.uint8)


def _encode(path, count, width, height):
    """A pan, with something crossing it the other way, and grain."""
    ground = _texture(width + 3 * count, height + count, 0)
    figure = _texture(width // 3, height // 2, 1)
    grain = np.random.default_rng(2).integers(0, 8, (height + count, width, 1), dtype=np.uint8)
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", FPS, {"g": str(_GOP), "sc_threshold": "0", "preset": "faster"})
        stream.width, stream.height, stream.bit_rate = width, height, 6_000_000 * width * height // (1920 * 1080)
        stream.thread_type = "FRAME"
        for number in range(count):
            rgb = ground[number : number + height, 3 * number : 3 * number + width].copy()
            left = (width - figure.shape[1]) * number // count
            rgb[height // 4 :, left:][: figure.shape[0], : figure.shape[1]] = figure
            rgb += grain[number * 97 % count :][:height]
            output.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24")))
        output.mux(stream.encode())


def _repeat_first_gop(source, path):
    with av.open(path, "w", "mp4") as output:
        for lap in range(-(-_LONG_FRAMES // _GOP)):
            with av.open(source) as video:
                if lap == 0:
                    stream = output.add_stream_from_template(video.streams.video[0])
                for packet in itertools.islice(video.demux(video=0), _GOP):
                    shift = int(lap * _GOP / FPS / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    output.mux(packet)
