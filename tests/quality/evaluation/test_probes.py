"""The probes go through the real decoders and pipeline, to an engine that looks only at what a model is given."""

import asyncio
import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from clipmill.errors import ConfigError
from clipmill.labels.reading import open_labels
from clipmill.labels.selection import Selection
from clipmill.manifests import ReadingOptions, open_manifest
from clipmill.quality.evaluation.matching import match
from clipmill.quality.evaluation.references import read_references
from clipmill.quality.evaluation.scoring import score
from clipmill.recipes import load_recipe
from clipmill.settings import Settings
from tests.support.campaigns import clipmill
from tests.support.pipelines import pipeline_for
from tests.support.scripted import ScriptedEngine
from tests.support.timed import timed

TASKS = ("direction", "colour_order", "timing", "orientation", "word")
HUES = {"red": (255, 0, 0), "green": (0, 160, 0), "blue": (0, 0, 255), "yellow": (255, 255, 0)}


def ink(frame):
    return np.abs(frame.astype(int) - frame[0, 0]).sum(axis=2) > 120


def centre(mask):
    return np.argwhere(mask).mean(axis=0)


def way(down, across):
    return ("down" if down > 0 else "up") if abs(down) > abs(across) else ("right" if across > 0 else "left")


def outline(mask):
    image = Image.fromarray(mask.astype(np.uint8) * 255)
    return np.asarray(image.crop(image.getbbox()).resize((80, 16)), float)


def printed(word):
    image = Image.new("1", (300, 80))
    ImageDraw.Draw(image).text((0, 0), word, fill=1, font=ImageFont.load_default(60))
    return outline(np.asarray(image))


def hues(clip):
    middles = clip.pixels[:, clip.pixels.shape[1] // 2, clip.pixels.shape[2] // 2].astype(int)
    return [min(HUES, key=lambda hue: np.abs(rgb - HUES[hue]).sum()) for rgb in middles]


def steps_in(clip):
    """Without frames, it cuts the clip into thirds."""
    if clip is None:
        return timed((0, 5.3, "red"), (5.3, 10.7, "green"), (10.7, 16, "blue"))
    seen = hues(clip)
    changes = [n for n in range(1, len(seen)) if seen[n - 1] != seen[n]]
    edges = [0, *((clip.seconds[n - 1] + clip.seconds[n]) / 2 for n in changes), clip.duration]
    return timed(*((*span, seen[n]) for span, n in zip(itertools.pairwise(edges), [0, *changes], strict=True)))


def look(question, choices, clip):
    frames = clip.pixels[:, ::2, ::2]
    if "disc move" in question:
        return way(*centre(ink(frames[-1])) - centre(ink(frames[0])))
    if "colours" in question:
        return ", ".join(dict.fromkeys(hues(clip)))
    if "seconds" in question:
        first = next((n for n, frame in enumerate(frames) if ink(frame).any()), 0)
        second = (clip.seconds[first - 1] + clip.seconds[first]) / 2
        return min(choices, key=lambda choice: abs(int(choice.split()[0]) - second))
    mask = ink(frames[0])
    if "arrow" in question:
        # The head is the widest part, so the fullest line across the arrow lies on its side of the middle.
        rows, columns = mask.sum(axis=1), mask.sum(axis=0)
        if np.count_nonzero(rows) > np.count_nonzero(columns):
            return way(rows.argmax() - len(rows) / 2, 0)
        return way(0, columns.argmax() - len(columns) / 2)
    return min(choices, key=lambda word: np.abs(printed(word) - outline(mask)).sum())


FAULTS = {
    "none": lambda clip: clip,
    "blind": lambda clip: None,
    "double speed": lambda clip: replace(clip, seconds=tuple(second / 2 for second in clip.seconds)),
    "reversed": lambda clip: replace(clip, pixels=clip.pixels[::-1]),
    "BGR": lambda clip: replace(clip, pixels=clip.pixels[..., ::-1]),
    "sideways": lambda clip: replace(clip, pixels=np.rot90(clip.pixels, axes=(1, 2))),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probes")
    clipmill(None, "eval", "probes", folder, "--rounds", 2, "--set", "recipe=economy")
    return folder


@pytest.fixture(scope="module")
def runs(folder):
    """A score for each fault. Each clip is decoded once, and answered under every fault."""
    recipe = load_recipe(str(folder / "recipe.yaml"))
    said = {fault: {} for fault in FAULTS}

    async def script(request):
        if request.text.startswith(recipe.tasks["steps"].prompt):
            for fault, spoil in FAULTS.items():
                said[fault]["steps"] = steps_in(spoil(request.clip))
            return json.dumps(said["none"]["steps"])
        name, task = next((name, task) for name, task in recipe.tasks.items() if task.text == request.text)
        choices = list(task.categories or recipe.tasks["word"].categories)
        for fault, spoil in FAULTS.items():
            clip = spoil(request.clip)
            seen = clip and look(task.prompt, choices, clip)
            seen = seen if seen in choices else choices[0]
            said[fault][name] = {"primary_category": seen, "sub_tags": {}} if task.categories else f"It says {seen}."
        return json.dumps(said["none"][name]) if task.categories else said["none"][name]

    async def label():
        outcomes = {fault: [] for fault in FAULTS}
        async with pipeline_for(folder, ScriptedEngine(script), str(folder / "recipe.yaml")) as pipeline:
            with open_manifest(str(folder / "jobs.jsonl"), ReadingOptions(), print) as manifest:
                for row in manifest:
                    outcome = await pipeline.label(row.job)
                    for fault, run in outcomes.items():
                        changed = {} if fault == "none" else {name: said[fault][name] for name in row.job.tasks}
                        run.append(outcome.model_copy(update=changed))
        return outcomes

    def scored(run):
        (results := folder / "results.jsonl").write_bytes(b"\n".join(outcome.to_json() for outcome in run))
        with open_labels(results, Settings(), Selection(), failures=True) as labels:
            return score(references, match(references, labels))

    references = read_references(folder / "references.jsonl", None, print)
    return {fault: scored(run) for fault, run in asyncio.run(label()).items()}


@pytest.fixture
def scores(runs):
    return {fault: run.categories for fault, run in runs.items()}


def test_only_an_engine_that_sees_reads_every_word(runs):
    assert [runs[fault].facts["reading"].right for fault in ("none", "blind")] == [8, 2]


def test_an_engine_that_reads_pixels_and_times_scores_full_marks(scores):
    assert {task: (of.right, of.total) for task, of in scores["none"].items()} == dict.fromkeys(TASKS, (8, 8))
    assert scores["none"]["word"].luck == pytest.approx(0.25**8)


def test_a_blind_engine_scores_at_chance(scores):
    assert {task: (of.accuracy, of.chance) for task, of in scores["blind"].items()} == dict.fromkeys(
        TASKS, (0.25, 0.25)
    )


@pytest.mark.parametrize(
    ("fault", "caught_by", "spared"),
    [
        ("double speed", {"timing"}, {"direction", "colour_order", "orientation", "word"}),
        ("reversed", {"direction", "colour_order"}, {"orientation", "word"}),
        ("BGR", {"colour_order"}, {"direction", "timing", "orientation", "word"}),
        ("sideways", {"direction", "orientation"}, {"colour_order", "timing"}),
    ],
)
def test_a_fault_shows_in_the_probes_that_are_about_it(scores, fault, caught_by, spared):
    assert all(scores[fault][task].accuracy <= 0.25 for task in caught_by)
    assert all(scores[fault][task].accuracy == 1 for task in spared)


def test_only_true_times_and_colours_get_every_step(runs):
    steps = {fault: run.events["steps"] for fault, run in runs.items()}
    assert (steps["none"].matched, steps["none"].f1, steps["none"].misnamed) == (24, 1, 0)
    assert steps["none"].boundary_error_seconds < 0.5
    assert all(steps[fault].f1 <= 0.5 for fault in ("blind", "double speed"))
    assert all(steps[fault].misnamed for fault in ("reversed", "BGR"))


def test_the_probes_sample_frames_as_the_users_recipe_does(folder):
    own = load_recipe("economy").sampling
    assert load_recipe(str(folder / "recipe.yaml")).sampling == own.model_copy(update={"min_fps": 0})


def test_nothing_is_overwritten(folder):
    with pytest.raises(ConfigError, match="is not empty"):
        clipmill(None, "eval", "probes", folder)
