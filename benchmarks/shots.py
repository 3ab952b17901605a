"""How well `clipmill split` finds shots and camera motion, and what it costs.

    python -m benchmarks.shots cuts LABELS.json VIDEO...
    python -m benchmarks.shots camera VIDEO[@FRAME]...
    python -m benchmarks.shots cost VIDEO...
    python -m benchmarks.shots memory

LABELS.json is {"shots": [{"name": a video's stem, "cuts": [frame...], "gradual": [[first, last]...]}]}.
With @FRAME, `camera` films live action, which must come from a camera that stands still.
PySceneDetect comes with the `bench` dependency group. Set OPENBLAS_NUM_THREADS=1, as a decoder process does.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from itertools import islice, pairwise
from pathlib import Path

import av
import numpy as np

from clipmill.settings.split import SplitSettings
from clipmill.storage.local import LocalFile
from clipmill.video.shots import FindShots
from clipmill.video.video import Video
from tests.support.reels import MOVES, film, scene, write_reel

TOLERANCE = 2


def find(path):
    with closing(Video(LocalFile(Path(path).resolve()), 10**8)) as video:
        return FindShots(SplitSettings(min_seconds=0, max_seconds=10**6))(video).shots


def bare_decode(path):
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        return sum(1 for _ in container.decode(video=0))


def pyscenedetect(path):
    """Its cheapest detector, which is also its best on the labelled footage."""
    import scenedetect

    return scenedetect.detect(str(path), scenedetect.HistogramDetector())


def cuts(labels, *paths):
    """What is found is right if it comes within two frames of a labelled transition that nothing else has matched."""
    labelled = {video["name"]: video for video in json.loads(Path(labels).read_text())["shots"]}
    detectors = {
        "clipmill": lambda path: [(one.end_frame + 1, other.start_frame) for one, other in pairwise(find(path))],
        "PySceneDetect": lambda path: [(start.frame_num,) * 2 for start, _ in pyscenedetect(path)[1:]],
    }
    for name, detect in detectors.items():
        counts = Counter()
        for path in paths:
            video, found = labelled[Path(path).stem], detect(path)
            for first, last in sorted([[cut, cut] for cut in video["cuts"]] + video["gradual"]):
                match = next((gap for gap in found if gap[0] <= last + TOLERANCE and gap[1] >= first - TOLERANCE), None)
                counts["right" if match else "missed"] += 1
                counts["exact cuts"] += match == (first, first) == (last, last)
                if match:
                    found.remove(match)
            counts["false"] += len(found)
        f1 = 2 * counts["right"] / (2 * counts["right"] + counts["missed"] + counts["false"])
        print(f"{name}: F1 {f1:.2f}, {dict(counts)}")


def camera(*clips):
    """Each clip is filmed with each move, for 2 s and at a random speed, and encoded."""
    random, counts = np.random.default_rng(0), Counter()
    with tempfile.TemporaryDirectory() as folder:
        for pictures in map(pictures_of, clips):
            for name, move in MOVES.items():
                amounts = {key: sign * random.uniform(0.08, 0.3) for key, sign in move.items()}
                size = (256, 2 * round(128 * pictures[0].height / pictures[0].width))
                frames = film(pictures, 24, size=size, view=0.55, **amounts)
                shots = find(write_reel(Path(folder, "move.mp4"), frames, fps=12, options={"preset": "veryfast"}))
                said = shots[0].camera_motion if len(shots) == 1 else None
                counts["right" if said == name else "wrong" if said else "abstained"] += 1
    print(dict(counts))


def pictures_of(clip):
    """24 pictures: for VIDEO its 30th frame each time, and for VIDEO@FRAME every second frame from that one on."""
    path, _, start = clip.partition("@")
    with av.open(path) as container:
        frames = container.decode(video=0)
        if start:
            return [frame.to_image() for frame in islice(frames, int(start), int(start) + 48, 2)]
        return [next(islice(frames, 29, None)).to_image()] * 24


def cost(*paths):
    """CPU time: the least of eleven turns, and the median of their ratios, which a busy machine moves less."""

    def seconds(work, path):
        began = time.process_time()
        work(path)
        return time.process_time() - began

    for path in paths:
        turns = np.array([[seconds(work, path) for work in (bare_decode, find, pyscenedetect)] for _ in range(11)])
        best, median = turns.min(axis=0) / turns[:, 0].min(), np.median(turns / turns[:, :1], axis=0)
        print(
            f"{Path(path).name}: decode {turns[:, 0].min():.2f} s; clipmill {best[1]:.2f}x (median {median[1]:.2f}x); "
            f"PySceneDetect {best[2]:.2f}x (median {median[2]:.2f}x)"
        )


def memory():
    """The peak of a process that splits a small reel with a cut every 5 s, repeated to two lengths."""
    with tempfile.TemporaryDirectory() as folder:
        reel = write_reel(Path(folder, "reel.mp4"), film(scene(1), 150, pan=0.3) + film(scene(2), 150))
        for minutes in (10, 180):
            long = Path(folder, f"{minutes}.mp4")
            loop = ["-stream_loop", str(6 * minutes - 1), "-i", reel, "-c", "copy", long]
            subprocess.run(["ffmpeg", "-v", "error", *loop], check=True)
            shots, peak = len(find(long)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            print(f"{minutes} minutes: {shots} shots, {peak / 1024:.0f} MiB", flush=True)


if __name__ == "__main__":
    {"cuts": cuts, "camera": camera, "cost": cost, "memory": memory}[sys.argv[1]](*sys.argv[2:])
