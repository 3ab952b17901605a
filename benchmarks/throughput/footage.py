"""The benchmark's videos, and the endless streams of clips that are cut from them."""

import itertools
import multiprocessing
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from PIL import Image

from tests.support.web import WebServer

FPS = 30
CORPORA = ("pre-cut", "ranges", "lengths", "long", "mixed")
_GOP = 250
_SHORT_FRAMES = 10 * FPS + 10
_LONG_FRAMES = 120 * FPS
_SECONDS = {"ranges": (10,), "long": (20,), "lengths": (5, 30, 8, 12, 20, 6, 15, 10)}
_ENCODERS = {
    "h264": ("libx264", {"sc_threshold": "0", "preset": "faster"}),
    "hevc": ("libx265", {"preset": "superfast", "x265-params": "log-level=error"}),
    "vp9": ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8"}),
    "av1": ("libsvtav1", {"preset": "11"}),
}
_MIXED = (
    ("h264", 1920, 1080), ("h264", 1280, 720), ("hevc", 1920, 1080), ("h264", 854, 480), ("vp9", 1280, 720),
    ("h264", 1080, 1920), ("h264", 640, 360), ("av1", 1280, 720), ("h264", 1280, 532), ("hevc", 1280, 720),
)  # fmt: skip
_STORE_SECONDS = 0.06
_STORE_BYTES_A_SECOND = 80e6


@dataclass(frozen=True)
class Cut:
    url: str
    start_frame: int
    end_frame: int


@dataclass(frozen=True)
class Corpus:
    cuts: Iterator[Cut]
    kinds: int
    """After so many clips, their lengths and sizes repeat."""


class Footage:
    """30 frames a second and 6 Mb/s for 1080p, with B-frames and a keyframe every 250 frames."""

    def __init__(self, folder: Path, width: int, height: int, corpora):
        self._folder = folder
        kinds = {("h264", width, height), *(_MIXED if "mixed" in corpora else ())}
        with ThreadPoolExecutor(4) as threads:
            files = dict(zip(kinds, threads.map(lambda kind: _video(folder, *kind), kinds), strict=True))
        short = files["h264", width, height]
        self._whole = {"pre-cut": [short], "mixed": [files.get(kind) for kind in _MIXED]}
        self._long = folder / f"long-{width}x{height}.mp4"
        if not self._long.exists():
            _repeat_first_gop(short, self._long.with_suffix(".part"))
            self._long.with_suffix(".part").rename(self._long)

    def corpus(self, name, store=None):
        """From the local disk, or else from the store with this URL."""
        if name in self._whole:
            return Corpus(self._pre_cut(self._whole[name], store), len(self._whole[name]))
        return Corpus(self._ranges(_SECONDS[name], store), len(_SECONDS[name]))

    def _pre_cut(self, files, store):
        """Clips of 10 s that are nearly whole files. The files have many names, so that none is still open."""
        for number, file in enumerate(itertools.cycle(files)):
            path = file.with_name(f"{number % 2000}_{file.name}")
            if not path.exists():
                path.hardlink_to(file)
            yield Cut(f"{store or self._folder}/{path.name}", number % 10, number % 10 + 10 * FPS - 1)

    def _ranges(self, lengths, store):
        """Clips from all over one file of two minutes, in no order."""
        places = random.Random(0)
        for seconds in itertools.cycle(lengths):
            start = places.randrange(_LONG_FRAMES - seconds * FPS)
            yield Cut(f"{store or self._folder}/{self._long.name}", start, start + seconds * FPS - 1)


@contextmanager
def store_of(folder):
    """Yields the URL of a server of the folder's videos, which waits 60 ms and sends 80 MB/s on each connection."""
    processes = multiprocessing.get_context("spawn")
    url = processes.SimpleQueue()
    server = processes.Process(target=_serve, args=(folder, url), daemon=True)
    server.start()
    try:
        yield url.get()
    finally:
        server.kill()


def _serve(folder, url):
    files = {path.name: path.read_bytes() for path in folder.glob("*.mp4") if "_" not in path.name}

    def respond(request):
        data = files[request.path.lstrip("/").rpartition("_")[2]]
        first, _, last = request.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        size = min(int(last or len(data)), len(data)) - int(first or 0)
        time.sleep(_STORE_SECONDS + max(size, 0) / _STORE_BYTES_A_SECOND)
        request.send_file(data)

    server = WebServer()
    server.otherwise = respond
    url.put(server.url)
    server.serve_forever()


def _video(folder, codec, width, height):
    path = folder / f"{codec}-{width}x{height}.mp4"
    if not path.exists():
        encode(path.with_suffix(".part"), codec, _SHORT_FRAMES, width, height)
        path.with_suffix(".part").rename(path)
    return path


def _texture(width, height, seed):
    """Detail at every scale, as in a landscape."""
    noise = np.random.default_rng(seed)
    layers = [
        Image.fromarray(noise.integers(0, 256, (height // size + 1, width // size + 1, 3), dtype=np.uint8))
        for size in (4, 16, 64, 256)
    ]
    return np.mean([layer.resize((width, height), Image.Resampling.BICUBIC) for layer in layers], 0).astype(np.uint8)


def encode(path, codec, count, width, height, seed=0, **options):
    """A pan, with something crossing it the other way, and grain."""
    ground = _texture(width + 3 * count, height + count, seed)
    figure = _texture(width // 3, height // 2, 1)
    grain = np.random.default_rng(2).integers(0, 8, (height + count, width, 1), dtype=np.uint8)
    with av.open(path, "w", "mp4") as output:
        encoder, usual = _ENCODERS[codec]
        stream = output.add_stream(encoder, FPS, {"g": str(_GOP), **usual, **options})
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
