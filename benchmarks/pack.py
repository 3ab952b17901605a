"""`clipmill pack` beside as many ffmpeg processes with the same encoder settings, and the search for near-duplicates.

    python -m benchmarks.pack cut [--processes 2] [--clips 40] [--size 360] [--video FILE]
    python -m benchmarks.pack duplicates [--rows 1000000]

pack is timed as a whole command, with its start, its checks of each source, its shards and its index. The ffmpeg
processes only write the clips.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from clipmill.dataset.duplicates import keepers
from clipmill.video.image.perceptual_hash import BITS, NEAR_DUPLICATE_BITS
from tests.support.decoding import ffmpeg
from tests.support.packing import labelled
from tests.support.videos import Take

_FRAMES = 120
_CLIPS_A_SOURCE = 4


@contextmanager
def timed(name, clips):
    def cpu_seconds():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began, cpu = time.monotonic(), cpu_seconds()
    yield
    seconds = time.monotonic() - began
    print(f"{name:7} {seconds:5.1f} s, {clips / seconds:5.2f} clips a second, {cpu_seconds() - cpu:5.1f} CPU-seconds")


def results_for(folder, clips, video):
    """Clips of four seconds, which do not start at keyframes. Each source is another name for one video."""
    source = folder / "source.mp4"
    picture = ["-stream_loop", -1, "-i", video] if video else ["-f", "lavfi", "-i", "testsrc2=size=1280x720:rate=30"]
    inputs = [*picture, "-f", "lavfi", "-i", "anoisesrc=color=pink", "-map", "0:v:0", "-map", "1:a", "-t", 17]
    ffmpeg(*inputs, "-s", "1280x720", "-aspect", "16:9", "-r", 30, "-ac", 2, "-preset", "veryfast", "-g", 75, source)
    starts = range(10, 10 + _CLIPS_A_SOURCE * _FRAMES, _FRAMES)
    results = [labelled(source, start, start + _FRAMES - 1, planner=Take(8, 960, 544)) for start in starts]
    for number in range(clips):
        if not (name := folder / f"{number // _CLIPS_A_SOURCE}.mp4").exists():
            os.link(source, name)
        yield results[number % _CLIPS_A_SOURCE].model_copy(update={"job_id": str(number), "url": str(name)})


def cut(folder, processes, clips, size, video):
    results = [*results_for(folder, clips, video)]
    (folder / "labels.jsonl").write_bytes(b"\n".join(result.to_json() for result in results))

    def cut_with_ffmpeg(result):
        one_thread = ["-threads", 1]
        ffmpeg(
            "-nostdin", "-filter_threads", 1, *one_thread, "-ss", result.details.video.start_seconds, "-i", result.url,
            "-t", _FRAMES / 30, *(["-vf", f"scale=-2:{size}"] if size else []), *one_thread, "-c:v", "libx264",
            "-preset", "veryfast", "-crf", 18, "-c:a", "aac", "-b:a", "128k", folder / f"cut-{result.job_id}.mp4",
        )  # fmt: skip

    with timed("ffmpeg", clips), ThreadPoolExecutor(processes) as threads:
        list(threads.map(cut_with_ffmpeg, results))
    flags = [
        "--out",
        folder / "out",
        "--set",
        f"decode.processes={processes}",
        *(["--size", str(size)] if size else []),
    ]
    with timed("pack", clips):
        command = [sys.executable, "-m", "clipmill", "pack", folder / "labels.jsonl", *flags]
        subprocess.run(command, check=True, capture_output=True)
    assert pq.read_table(folder / "out" / "index.parquet")["frames"].to_pylist() == [_FRAMES] * clips
    for name, files in (("ffmpeg", "cut-*"), ("pack", "out/train/*")):
        print(f"{name} wrote {sum(file.stat().st_size for file in folder.glob(files)) / 1e6:.1f} MB")


def duplicates(rows):
    """The last tenth of the rows are copies of the first, with from none to the most bits changed."""
    random, copies = np.random.default_rng(0), rows // 10
    for still_share in (0, 0.2, 1):
        bits = random.integers(2, size=(rows, BITS), dtype=bool)
        still = random.random(rows) < still_share
        bits[still, 1::2] = False
        bits[-copies:] = bits[:copies]
        for row, step in enumerate(1 + still[:copies]):
            changes = random.choice(BITS // step, row % (NEAR_DUPLICATE_BITS + 1), replace=False)
            bits[row - copies, changes * step] ^= True
        hashes, began = np.packbits(bits, axis=1).view(np.uint64), time.process_time()
        found = np.mean(keepers(hashes)[-copies:] == np.arange(copies))
        print(f"{still_share:4.0%} still clips: {time.process_time() - began:.1f} CPU-seconds, {found:.2%} found")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["cut", "duplicates"])
    for name, default in {"processes": 2, "clips": 40, "size": None, "rows": 1_000_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--video", help="footage to use instead of a test pattern")
    given = parser.parse_args()
    if given.what == "duplicates":
        return duplicates(given.rows)
    with tempfile.TemporaryDirectory() as folder:
        return cut(Path(folder), given.processes, given.clips, given.size, given.video)


if __name__ == "__main__":
    main()
