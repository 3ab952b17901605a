"""What a clip's measurements cost, and how well its hash tells copies from other clips.

    python -m benchmarks.measurements VIDEO...

A clip is three seconds of a video. Its copy is half the size, in H.264 at CRF 32.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import combinations
from pathlib import Path

import numpy as np

from clipmill.clip import Span
from clipmill.families.qwen3_vl import Qwen3VL
from clipmill.recipes import load_recipe
from clipmill.storage.local import LocalFile
from clipmill.video.image.measure import Meter
from clipmill.video.image.perceptual_hash import NEAR_DUPLICATE_BITS, distance
from clipmill.video.planner import FramePlanner
from clipmill.video.video import Video

PLANNER = FramePlanner(load_recipe("default").sampling, Qwen3VL(), room=100_000)
FIRST, SECOND = Span(start_seconds=0, end_seconds=3), Span(start_seconds=3, end_seconds=6)


def sample(path, span):
    with closing(Video(LocalFile(Path(path)), 10**8)) as video:
        return video.sample(span, PLANNER)


def measure(clip):
    meter = Meter()
    for rgb in clip.pixels:
        meter.see(rgb)
    return meter.measurements()


def copy_of(path, folder):
    copy = Path(folder, Path(path).stem + ".mp4")
    options = ["-t", "6", "-an", "-vf", "scale=trunc(iw/4)*2:-2", "-crf", "32", "-preset", "veryfast", "-threads", "1"]
    subprocess.run(["ffmpeg", "-v", "fatal", "-y", "-i", path, *options, copy], check=True)
    return copy


def main(paths):
    clips, copies, costs = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        for path in paths:
            began = time.process_time()
            pair = [sample(path, span) for span in (FIRST, SECOND)]
            decoded = time.process_time()
            clips.append([measure(clip).hash for clip in pair])
            costs.append((time.process_time() - decoded, decoded - began))
            copy = copy_of(path, folder)
            copies.append([sample(copy, span).measurements.hash for span in (FIRST, SECOND)])
    measuring, both = np.array(costs).T
    shares = measuring / (both - measuring)
    print(f"measuring adds {measuring.sum() / (both - measuring).sum():.1%} to decoding; at most {shares.max():.1%}")
    pairs = {
        "a clip and its copy": zip(np.ravel(clips), np.ravel(copies), strict=True),
        "a clip and the next three seconds": clips,
        "clips of different videos": combinations([first for first, _ in clips], 2),
    }
    for name, hashes in pairs.items():
        bits = np.array([distance(*pair) for pair in hashes])
        print(
            f"{name}: {(bits <= NEAR_DUPLICATE_BITS).sum()} of {len(bits)} are near-duplicates; "
            f"bits: least {bits.min()}, median {np.median(bits):g}, most {bits.max()}"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
