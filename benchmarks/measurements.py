"""What a clip's measurements cost, and how well its hash tells copies from other clips.

    python -m benchmarks.measurements VIDEO...

A clip is three seconds of a video. Its copy is half the size, in H.264 at CRF 32.
Set OPENBLAS_NUM_THREADS=1, as a decoder process does.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import combinations
from pathlib import Path
from unittest.mock import patch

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


def hashes_of(path):
    return [sample(path, span).measurements.hash for span in (FIRST, SECOND)]


def cost(path):
    """The CPU seconds of measuring both clips, timed within the sampling, and of the rest. The least of three turns."""
    turns = []

    def timed(method):
        def call(*arguments):
            began = time.process_time()
            returned = method(*arguments)
            turns[-1] += np.array([1, -1]) * (time.process_time() - began)
            return returned

        return call

    with patch.multiple(Meter, see=timed(Meter.see), measurements=timed(Meter.measurements)):
        for _ in range(3):
            turns.append(np.array([0, -time.process_time()]))
            hashes_of(path)
            turns[-1][1] += time.process_time()
    return np.min(turns, axis=0)


def copy_of(path, folder):
    copy = Path(folder, Path(path).stem + ".mp4")
    options = ["-t", "6", "-an", "-vf", "scale=trunc(iw/4)*2:-2", "-crf", "32", "-preset", "veryfast", "-threads", "1"]
    subprocess.run(["ffmpeg", "-v", "fatal", "-y", "-i", path, *options, copy], check=True)
    return copy


def main(paths):
    measuring, decoding = np.array([cost(path) for path in paths]).T
    shares = measuring / decoding
    for path, share, seconds in zip(paths, shares, decoding, strict=True):
        print(f"{Path(path).name}: {500 * seconds:.0f} ms a clip; measuring adds {share:.1%}")
    print(f"measuring takes {500 * measuring.mean():.1f} ms a clip, and adds {measuring.sum() / decoding.sum():.1%}")
    with tempfile.TemporaryDirectory() as folder:
        clips, copies = [hashes_of(path) for path in paths], [hashes_of(copy_of(path, folder)) for path in paths]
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
