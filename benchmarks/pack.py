"""`clipmill pack` beside as many ffmpeg processes with the same encoder settings, and the search for near-duplicates.

    python -m benchmarks.pack cut [--processes 2] [--clips 40] [--size 360] [--video FILE]
    python -m benchmarks.pack update [--processes 2] [--clips 10000] [--format webdataset]
    python -m benchmarks.pack duplicates [--rows 1000000]

pack is timed as a whole command, with its start, its checks of each source, its shards and its index. The ffmpeg
processes only write the clips. `update` packs very small clips, which is the worst case for the share that it prints.
"""

import argparse
import os
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq

from clipmill.dataset.near_hashes import keepers
from clipmill.video.image.perceptual_hash import BITS, NEAR_DUPLICATE_BITS
from tests.support.decoding import ffmpeg
from tests.support.packing import labelled
from tests.support.videos import Take

_FRAMES = 120
_CLIPS_A_SOURCE = 4


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def pack(folder, processes, *flags):
    command = [sys.executable, "-m", "clipmill", "pack", folder / "labels.jsonl", "--out", folder / "out", *flags]
    subprocess.run([*map(str, command), "--set", f"decode.processes={processes}"], check=True, capture_output=True)


@contextmanager
def timed(name, clips):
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
    with timed("pack", clips):
        pack(folder, processes, *(["--size", size] if size else []))
    assert pq.read_table(folder / "out" / "index.parquet")["frames"].to_pylist() == [_FRAMES] * clips
    with tarfile.open(folder / "out" / "train" / "train-000000.tar") as tar:
        (folder / "packed.mp4").write_bytes(tar.extractfile("0.mp4").read())
    for name, files, first in (("ffmpeg", "cut-*", "cut-0.mp4"), ("pack", "out/train/*", "packed.mp4")):
        megabytes = sum(file.stat().st_size for file in folder.glob(files)) / 1e6
        print(f"{name} wrote {megabytes:.1f} MB; the first clip's PSNR is {psnr(folder / first, results[0]):.2f} dB")


def psnr(path, result):
    """Of the luma, against the source's frames at the clip's size."""
    with av.open(path) as clip, av.open(result.url) as source:
        originals = islice(source.decode(video=0), result.start_frame, None)
        errors = [
            np.mean((luma(frame, frame) - luma(original, frame)) ** 2)
            for frame, original in zip(clip.decode(video=0), originals, strict=False)
        ]
    return 10 * np.log10(255**2 / np.mean(errors))


def luma(frame, like):
    scaled = frame.reformat(like.width, like.height, interpolation="BICUBIC")
    return scaled.to_ndarray()[: like.height].astype(np.float32)


def update(folder, processes, clips, form):
    """Clips of one second at 160x96, of which every hundredth then gets another caption."""
    source = folder / "source.mp4"
    ffmpeg("-f", "lavfi", "-i", "testsrc2=size=160x96:rate=16:duration=20", "-g", 16, source)
    results = [labelled(source, start, start + 15) for start in range(0, 320, 16)]
    for number in range(0, clips, len(results)):
        os.link(source, folder / f"{number // len(results)}.mp4")
    costs = []
    for name, flags in (("pack", []), ("update", ["--update"])):
        with (folder / "labels.jsonl").open("wb") as labels:
            for number in range(clips):
                caption = "Redone." if flags and number % 100 == 0 else f"Clip {number} shows coloured bars. " * 20
                own = {"job_id": str(number), "url": str(folder / f"{number // len(results)}.mp4"), "caption": caption}
                labels.write(results[number % len(results)].model_copy(update=own).to_json() + b"\n")
        before = cpu_seconds()
        with timed(name, clips):
            pack(folder, processes, "--format", form, *flags)
        costs.append(cpu_seconds() - before)
    assert pq.read_table(folder / "out" / "index.parquet")["text"].to_pylist().count("Redone.") == -(-clips // 100)
    print(f"the update took {costs[1] / costs[0]:.1%} of the CPU time")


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
    parser.add_argument("what", choices=["cut", "update", "duplicates"])
    for name, default in {"processes": 2, "clips": None, "size": None, "rows": 1_000_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--video", help="footage to use instead of a test pattern")
    parser.add_argument("--format", default="webdataset")
    given = parser.parse_args()
    if given.what == "duplicates":
        return duplicates(given.rows)
    with tempfile.TemporaryDirectory() as folder:
        if given.what == "update":
            return update(Path(folder), given.processes, given.clips or 10_000, given.format)
        return cut(Path(folder), given.processes, given.clips or 40, given.size, given.video)


if __name__ == "__main__":
    main()
