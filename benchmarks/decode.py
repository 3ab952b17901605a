"""CPU time and memory for one 10-second clip of 1080p H.264: `python -m benchmarks.decode`.

The file is two minutes of generated video at 6 Mb/s, with a keyframe every 250 frames.
Every loader opens the file and gives ten RGB frames. clipmill and OpenCV scale them to 640x384, decord2 is asked
to, and the batch script leaves that to a later step, which is not counted. Each figure is the median of some turns.
The other loaders need the `bench` dependency group. `--nvdec` holds the GPU against the CPU instead.
"""

import argparse
import multiprocessing
import re
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import numpy as np

from benchmarks.throughput.footage import FPS, Footage
from clipmill.clip import FramePlan, Span
from clipmill.settings.sources import DecodeSettings
from clipmill.storage.local import LocalFile
from clipmill.video.decode.nvdec import Nvdec
from clipmill.video.decode.seeking import SeekingReader
from clipmill.video.demux.container import Container
from clipmill.video.video import Video
from devtools.places import CACHE

COUNT, WIDTH, HEIGHT = 10, 640, 384
CLIP_FRAMES = 10 * FPS
STARTS = {"at 0 s": 0, "at 100 s": 100 * FPS, "at 104 s": 104 * FPS}  # a keyframe falls at 100 s, but not at 104 s
_MAX_PIXELS = DecodeSettings().max_pixels


def _numbers(start):
    return [start + round(step * (CLIP_FRAMES - 1) / (COUNT - 1)) for step in range(COUNT)]


def clipmill(path, start, nvdec=None):
    video = Video(LocalFile(path), _MAX_PIXELS, nvdec)
    clip = video.sample(Span(start, start + CLIP_FRAMES - 1), lambda _: FramePlan(COUNT, WIDTH, HEIGHT))
    video.close()
    assert clip.indices == tuple(_numbers(start))
    assert nvdec is None or "nvdec" in clip.timings, "it fell back to the CPU"
    return clip.pixels


def batch_script(path, start):
    from benchmarks.script_loader import load_clip

    return load_clip(path, start, start + CLIP_FRAMES - 1)


def decord2(path, start):
    import decord

    reader = decord.VideoReader(str(path), width=WIDTH, height=HEIGHT, num_threads=1)
    return reader.get_batch(list(_numbers(start))).asnumpy()


def opencv(path, start):
    import cv2

    cv2.setNumThreads(1)
    capture, frames = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]), []
    numbers = _numbers(start)
    capture.set(cv2.CAP_PROP_POS_FRAMES, numbers[0])
    for number in range(numbers[0], numbers[-1] + 1):
        capture.grab()
        if number in numbers:
            small = cv2.resize(capture.retrieve()[1], (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
            frames.append(cv2.cvtColor(small, cv2.COLOR_BGR2RGB))
    capture.release()
    return frames


def _cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _cost(load, path, start, turns):
    costs = []
    for _ in range(turns):
        before = _cpu_seconds()
        assert len(load(path, start)) == COUNT
        costs.append(_cpu_seconds() - before)
    return statistics.median(costs)


def _peak_megabytes(path, start):
    clipmill(path, start)
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def _apart(function, *arguments):
    """In a process of its own: the loaders bring FFmpegs that clash, and a peak of memory never falls."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def _repeat(source, path, laps):
    with av.open(path, "w") as output:
        for lap in range(laps):
            with av.open(source) as video:
                original = video.streams.video[0]
                stream = output.streams[0] if lap else output.add_stream_from_template(original)
                for packet in filter(lambda packet: packet.size, video.demux(original)):
                    shift = lap * original.duration
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    output.mux(packet)


def _compare_loaders(path, turns):
    print(f"| CPU-seconds a clip | {' | '.join(STARTS)} |\n|{' --- |' * (len(STARTS) + 1)}")
    ours = None
    for load in (clipmill, batch_script, decord2, opencv):
        costs = [
            _apart(_cost, load, path, start, 1 if load is batch_script and start else turns)
            for start in STARTS.values()
        ]
        ours = ours or costs
        cells = [f"{cost:.2f} ({cost / our:.1f}×)" for cost, our in zip(costs, ours, strict=True)]
        print(f"| {load.__name__} | {' | '.join(cells)} |", flush=True)


def _compare_lengths(path):
    for suffix in (".mp4", ".mkv"):
        for laps in (1, 10):
            longer = path.with_name(f"laps{suffix}")
            _repeat(path, longer, laps)
            peak = _apart(_peak_megabytes, longer, (laps * 120 - 20) * FPS)
            print(
                f"peak memory, a clip near the end of {longer.stat().st_size / 1e6:.0f} MB of {suffix}: {peak:.0f} MB"
            )
            longer.unlink()


def _compare_gpu(path, turns):
    nvdec = Nvdec(0)
    # Unlike a Video, the reader does not fall back, so whatever is wrong is raised here.
    reader = SeekingReader(Container(LocalFile(path), _MAX_PIXELS))
    reader.nvdec = nvdec
    reader.timeline(Span(0, 9))
    print("a frame from the GPU:", next(reader.frames([5])).frame)
    for name, start in STARTS.items():
        difference = np.abs(clipmill(path, start, nvdec).astype(int) - clipmill(path, start))
        began = time.monotonic()
        on_gpu = _cost(lambda *cut: clipmill(*cut, nvdec), path, start, turns)
        waited = (time.monotonic() - began) / turns
        print(
            f"{name}: NVDEC {on_gpu:.2f} CPU-s in {waited:.2f} s, CPU {_cost(clipmill, path, start, turns):.2f} CPU-s;"
            f" pixels differ by {difference.mean():.2f} levels on average and {difference.max()} at most"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=CACHE / "footage", help="where the generated videos are kept")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--nvdec", action="store_true")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    path = Path(next(Footage(arguments.folder, 1920, 1080, ["ranges"]).corpus("ranges").cuts).url)
    if arguments.nvdec:
        _compare_gpu(path, arguments.turns)
    else:
        _compare_loaders(path, arguments.turns)
        _compare_lengths(path)


if __name__ == "__main__":
    main()
