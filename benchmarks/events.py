"""How well your model times and checks events: `python -m benchmarks.events FOLDER`.

FOLDER is as for benchmarks.claims. Each reel joins three of its clips at known times, and a clip's shortest caption is
the text of its event. The engine comes from the usual settings.
"""

import argparse
import itertools
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import yaml

import clipmill
from benchmarks.claims.__main__ import read_captions
from benchmarks.claims.figures import auroc
from clipmill.errors import ClipmillError
from clipmill.quality.evaluation.answers import levelled
from clipmill.quality.evaluation.events import Event, EventScore
from clipmill.schema.failure import Failure

_SECONDS = (2, 4, 8)
_PROMPT = "List what happens in this video, scene by scene."


def write_reel(path, clips, events):
    """A clip that is too short holds its last frame."""
    inputs, graph = [], ""
    for number, (clip, event) in enumerate(zip(clips, events, strict=True)):
        inputs += ["-i", clip]
        frames = 8 * (event.end_seconds - event.start_seconds)
        graph += f"[{number}:v]setpts=PTS-STARTPTS,fps=8,tpad=stop={frames}:stop_mode=clone,trim=end_frame={frames},"
        graph += f"scale=448:256,setsar=1[v{number}];"
    graph += "".join(f"[v{number}]" for number in range(len(clips))) + f"concat={len(clips)}"
    options = ["-filter_complex", graph, "-r", "8", "-preset", "veryfast"]
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *inputs, *options, path], check=True)


def write_reels(work, folder, count):
    """The events of each, by its path."""
    captions, draw, reels = read_captions(folder / "captions.json"), random.Random(0), {}
    names = draw.sample(sorted(captions), min(len(captions), count * len(_SECONDS)))
    for number in range(len(names) // len(_SECONDS)):
        own = names[number * len(_SECONDS) :][: len(_SECONDS)]
        spans = itertools.pairwise(itertools.accumulate(draw.sample(_SECONDS, len(_SECONDS)), initial=0))
        events = [Event(*span, min(captions[name], key=len)) for span, name in zip(spans, own, strict=True)]
        write_reel(path := work / f"{number}.mp4", [folder / name for name in own], events)
        reels[str(path)] = events
    return reels


def write_recipe(path, fps, texts):
    asked = {"prompt": _PROMPT, "generation": {"max_tokens": 192, "seed": 0}}
    tasks = {
        "free": asked | {"events": {}},
        "listed": asked | {"events": {"cover": True, "choices": texts}},
        "checked": {"given": "steps", "events": {}, "verify": {}},
    }
    path.write_text(yaml.safe_dump({"sampling": {"fps": fps, "min_fps": 0, "max_pair_tokens": 256}, "tasks": tasks}))
    return path


def measure(reels, recipe):
    names = {levelled(event.text) for events in reels.values() for event in events}
    scores, answered = (
        {task: EventScore() for task in ("free", "listed", "thirds")},
        dict.fromkeys(("free", "listed"), 0),
    )
    supports = {True: [], False: []}
    for url, events in reels.items():
        [outcome] = clipmill.label({"url": url, "tasks": [*answered]}, recipe=recipe, keep=True)
        answers = (outcome.partial_answers or {}) if isinstance(outcome, Failure) else outcome.answers
        print(events, answers, getattr(outcome, "error", ""), sep="\n", file=sys.stderr)
        for task in answered:
            answered[task] += task in answers
            scores[task].add(events, [Event(**each) for each in answers.get(task, [])], names)
        thirds = itertools.pairwise(np.linspace(0, sum(_SECONDS), len(_SECONDS) + 1).tolist())
        scores["thirds"].add(events, [Event(*span) for span in thirds], names)
        # Each text at its own seconds, and at those of the others.
        steps = [place._replace(text=other.text) for place in events for other in events]
        job = {"url": url, "tasks": ["checked"], "metadata": {"steps": [step._asdict() for step in steps]}}
        [outcome] = clipmill.label(job, recipe=recipe, keep=True)
        if isinstance(outcome, Failure):
            sys.exit(outcome.error.message)
        for claim in outcome.details.claims["checked"]:
            true = any(claim.start_seconds == each.start_seconds and claim.text in each.text for each in events)
            supports[true].append(claim.support)
    for task, score in scores.items():
        print(f"{task}: {answered.get(task, len(reels))} of {len(reels)} reels answered; {score}")
    for true, values in supports.items():
        kept = sum(value >= 0.3 for value in values)
        print(
            f"at the {'right' if true else 'wrong'} time: median {np.median(values):.2f}, {kept} of {len(values)} kept"
        )
    print(f"AUROC {auroc(supports[True], supports[False]):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--reels", type=int, default=9)
    parser.add_argument("--fps", type=float, default=2)
    args = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as work:
            if not (reels := write_reels(Path(work), args.folder, args.reels)):
                sys.exit(f"a reel needs {len(_SECONDS)} clips; give a larger folder, and --reels of 1 or more")
            texts = sorted({event.text for events in reels.values() for event in events})
            measure(reels, write_recipe(Path(work, "events.yaml"), args.fps, texts))
    except (ClipmillError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
