"""How well the `embed` recipe's pair of texts tells stamped clips from clean ones.

    CLIPMILL_MODELS='{"embedding": {…}}' python -m benchmarks.overlays FOLDER VIDEO...

The videos must have no overlay of their own. The first three seconds of each are labelled as they are, and with three
of the ten stamps, taken in turn. The clips and their results are kept in FOLDER.
"""

import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import av
from PIL import Image, ImageDraw, ImageFont

import clipmill
from benchmarks.claims.figures import auroc

NAMES = ["ClipHouse", "VidStock", "Daily Reel", "TV 7", "FootageHub", "Channel Nine", "MovieBox"]
LINES = [
    "I never thought it would end like this.",
    "Where are you going so early?",
    "And that is how it is done.",
    "Come on, we are already late!",
    "Nobody told me about the key.",
    "It only takes five minutes.",
    "We will be right back.",
]
WHITE, FAINT, OUTLINED = (255, 255, 255, 255), (255, 255, 255, 120), {"stroke_width": 2, "stroke_fill": "black"}
STYLES = ["logo", "centre", "tiled", "subtitle", "boxed-subtitle", "banner", "clock", "meme", "handle", "address"]


def stamp(style, size, number):
    """A transparent picture."""
    (width, height), name, line = size, NAMES[number % len(NAMES)], LINES[number % len(LINES)]
    draw = ImageDraw.Draw(picture := Image.new("RGBA", size))

    def write(x, y, text, tall, fill=WHITE, anchor="mm", **more):
        draw.text((x * width, y * height), text, fill, ImageFont.load_default(tall * height), anchor, **more)

    def box(*corners, fill):
        draw.rectangle([share * side for share, side in zip(corners, size * 2, strict=True)], fill)

    match style:
        case "logo":
            draw.circle((0.88 * width, 0.14 * height), 0.09 * height, (220, 30, 30, 255))
            write(0.88, 0.14, name[:2].upper(), 0.1)
        case "centre":
            write(0.5, 0.5, name, 0.18, FAINT)
        case "tiled":
            for row in range(5):
                write(0.5, 0.1 + 0.2 * row, f"{name}      " * 4, 0.08, FAINT)
            picture = picture.rotate(25)
        case "subtitle":
            write(0.5, 0.9, line, 0.06, **OUTLINED)
        case "boxed-subtitle":
            box(0.08, 0.8, 0.92, 0.9, fill=(0, 0, 0, 230))
            write(0.5, 0.85, line, 0.055, (255, 235, 60, 255))
        case "banner":
            box(0, 0.76, 1, 0.92, fill=(20, 40, 140, 240))
            write(0.03, 0.84, f"{name.upper()} LIVE: {line}", 0.06, anchor="lm")
        case "clock":
            write(0.97, 0.93, f"2019/0{number % 9 + 1}/14 17:0{number % 10}:32", 0.06, (255, 160, 0, 255), "rm")
        case "meme":
            write(0.5, 0.1, " ".join(line.upper().split()[:3]), 0.11, **OUTLINED)
            write(0.5, 0.9, " ".join(line.upper().split()[3:]), 0.11, **OUTLINED)
        case "handle":
            write(0.03, 0.08, f"@{name.lower().replace(' ', '_')}", 0.06, anchor="lm", **OUTLINED)
        case "address":
            write(0.97, 0.95, f"www.{name.lower().replace(' ', '')}.example", 0.06, (255, 255, 255, 200), "rm")
    return picture


def jobs(folder, videos):
    for number, video in enumerate(videos):
        with av.open(video) as file:
            size = (file.streams.video[0].width, file.streams.video[0].height)
        for style in ["clean", *(STYLES[(3 * number + turn) % len(STYLES)] for turn in range(3))]:
            stamp(style, size, number).save(picture := folder / "stamp.png")
            clip = folder / f"{Path(video).stem}-{style}.mp4"
            command = ["ffmpeg", "-v", "error", "-y", "-t", "3", "-i", video, "-i", picture, "-an", "-r", "10"]
            subprocess.run([*command, "-filter_complex", "overlay", "-preset", "veryfast", clip], check=True)
            yield {"url": str(clip), "metadata": {"style": style, "video": number}}


def main(folder, *videos):
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    results = [*clipmill.label(jobs(folder, videos), recipe="embed")]
    (folder / "results.jsonl").write_bytes(b"\n".join(result.to_json() for result in results))
    scores = defaultdict(list)
    for result in results:
        scores[result.metadata["style"]].append(result.details.scores["embedding"]["overlay"])
    clean = scores.pop("clean")
    scores["all"] = [score for some in scores.values() for score in some]
    print(f"{len(clean)} clean clips, of which {sum(score > 0.5 for score in clean)} score over 0.5")
    for style, stamped in scores.items():
        over = sum(score > 0.5 for score in stamped)
        print(f"{style}: AUROC {auroc(stamped, clean):.2f}; {over} of {len(stamped)} over 0.5")


if __name__ == "__main__":
    main(*sys.argv[1:])
