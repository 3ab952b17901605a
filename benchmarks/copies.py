"""Which copies `pack --drop-duplicates` finds on real embeddings, which it keeps, and whether it drops another take.

    python -m benchmarks.copies FOLDER --clips MSVD --fixed GRID

Each video in `--clips` gives a clip of three seconds, a copy of each kind, and its next three seconds as another take.
Each video in `--fixed`, from a fixed camera, gives its two halves as takes. FOLDER keeps these files and their labels,
so a second run embeds nothing.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import chain
from pathlib import Path

import av

from tests.support.decoding import ffmpeg

_SECONDS = 3
_MODELS = {
    "embedding": {"kind": "transformers", "model": "google/siglip2-base-patch16-224", "args": {"dtype": "bfloat16"}}
}
_RECIPE = "extends: embed\ntasks: {embedding: {embed: {frames: 2}}}\n"
_TEXT = "drawtext=fontcolor=white:"
# The videos take each kind's ways in turn.
KINDS = {
    "mirrored": ["hflip"],
    "cropped": ["crop=iw*0.9:ih*0.9", "crop=iw*0.9:ih*0.9:0:0", "crop=iw*0.9:ih:iw:0", "crop=iw*0.8:ih*0.8"],
    "pillarboxed": ["pad=iw*4/3:ih:(ow-iw)/2:0", "scale=iw*0.75:ih,setsar=1,pad=iw/0.75:ih:(ow-iw)/2:0"],
    "trimmed": [f"trim={start}:{start + 0.8 * _SECONDS},setpts=PTS-STARTPTS" for start in (0, 0.3, 0.6)],
    "re-encoded": ["scale=iw/2:-2", "fps=12", "null"],
    "stamped": [
        _TEXT + "text=STOCK FOOTAGE:fontsize=h/8:x=(w-tw)/2:y=(h-th)/2:alpha=0.6",
        _TEXT + "text=clips.example:fontsize=h/12:x=w-tw-8:y=8:box=1:boxcolor=red:boxborderw=4",
        _TEXT + "text=And that was take %{eif\\\\:t*77\\\\:d}:fontsize=h/12:x=(w-tw)/2:y=h*0.85:borderw=2",
    ],
}


def output(path, filters, crf=20):
    return "-an", "-vf", f"{filters},crop=trunc(iw/2)*2:trunc(ih/2)*2", "-crf", crf, "-preset", "veryfast", path


def part(path, number, seconds):
    return output(path, f"trim={number * seconds}:{(number + 1) * seconds},setpts=PTS-STARTPTS,scale=-2:240")


def make(folder, clips, fixed):
    (videos := folder / "videos").mkdir(parents=True)
    for number, source in enumerate(sorted(clips.iterdir())):
        with av.open(source) as video:
            has_more = video.duration >= 2 * _SECONDS * av.time_base
        take = part(videos / f"{number}next-take.mp4", 1, _SECONDS) if has_more else ()
        ffmpeg("-i", source, *part(original := videos / f"{number}-original.mp4", 0, _SECONDS), *take)
        copies = (
            output(videos / f"{number}-{kind}.mp4", ways[number % len(ways)], 34 if kind == "re-encoded" else 23)
            for kind, ways in KINDS.items()
        )
        ffmpeg("-i", original, *chain(*copies))
    for source in sorted(fixed.iterdir()):
        ffmpeg("-i", source, *chain(*(part(videos / f"{source.stem}{half}-take.mp4", half, 1.5) for half in (0, 1))))


def clipmill(*arguments):
    command = [sys.executable, "-m", "clipmill", *map(str, arguments)]
    subprocess.run(
        command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"CLIPMILL_MODELS": json.dumps(_MODELS)}
    )


def embed(folder):
    (recipe := folder / "recipe.yaml").write_text(_RECIPE)
    jobs = [{"job_id": path.stem, "url": str(path)} for path in sorted(folder.glob("videos/*"))]
    (folder / "jobs.jsonl").write_text("".join(json.dumps(job) + "\n" for job in jobs))
    clipmill("label", "--jobs", folder / "jobs.jsonl", "--recipe", recipe, "--out", folder / "labels.jsonl")


def measure(folder):
    names = [path.stem.split("-", 1) for path in folder.glob("videos/*")]
    with tempfile.TemporaryDirectory() as out:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        clipmill("pack", folder / "labels.jsonl", "--out", out, "--drop-duplicates", "--preset", "ultrafast")
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        lines = map(json.loads, Path(out, "duplicates.jsonl").read_text().splitlines())
        kept = {line["job_id"]: line["kept"] for line in lines}

    def keeper(video, kind):
        return kept.get(f"{video}-{kind}", f"{video}-{kind}")

    for kind in KINDS:
        found = {video: keeper(video, kind) == keeper(video, "original") for video, its in names if its == kind}
        print(f"{kind:12} {sum(found.values())} of {len(found)}; missed: {[v for v, so in found.items() if not so]}")
    wrong = [copy for copy, original in kept.items() if copy.split("-")[0] != original.split("-")[0]]
    takes = sum(kind == "take" for _, kind in names)
    print(f"dropped for other footage: {wrong}, of {len(names)} clips with {takes} takes")
    print("kept:", dict(Counter(name.split("-", 1)[1] for name in set(kept.values()))), f"{seconds:.0f} CPU-seconds")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("folder", "--clips", "--fixed"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    given = parser.parse_args()
    if not (given.folder / "videos").exists():
        make(given.folder, given.clips, given.fixed)
    if not (given.folder / "labels.jsonl").exists():
        embed(given.folder)
    measure(given.folder)


if __name__ == "__main__":
    main()
