"""How well your model tells true claims from false ones: `python -m benchmarks.claims FOLDER --out scores.jsonl`.

FOLDER holds clips, and a captions.json that maps each clip's file name to a list of people's captions of it.
The engine and the recipe come from the usual settings; the recipe's task `caption` writes the model's own captions.
Scores are saved after each clip, and a second run goes on where the first stopped. The model's own sentences are saved
with `"true": null`: set each to true or false, and run again to have them in the table.
A text has the support of its weakest claim. Intervals come from resampling the clips. A blind run shows grey frames.

The published figures, and those of benchmarks.claims.judge and benchmarks.events, take this engine:

    export CLIPMILL_ENGINE__KIND=transformers CLIPMILL_ENGINE__MODEL=HuggingFaceTB/SmolVLM2-500M-Video-Instruct
    export CLIPMILL_ENGINE__ARGS='{"dtype": "bfloat16"}' CLIPMILL_RECIPE=benchmarks/claims/small-model.yaml
"""

import argparse
import asyncio
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError
from tqdm import tqdm

from benchmarks.claims.figures import table
from benchmarks.claims.trials import Trial, trials_for
from clipmill.clip import Clip, Span
from clipmill.engines import create_engine
from clipmill.engines.supervisor import EngineSupervisor
from clipmill.errors import ClipmillError, ConfigError, JobError
from clipmill.logs import configure_logs
from clipmill.pipeline import planner_for
from clipmill.pipeline.asking import TaskRun
from clipmill.pipeline.state import JobState
from clipmill.pipeline.verifier import Verifier
from clipmill.recipes import load_recipe
from clipmill.recipes.claims import sentences
from clipmill.recipes.verify import Verify
from clipmill.schema.job import Job
from clipmill.schema.parse import explain
from clipmill.settings.load import load_settings
from clipmill.video import DecoderPool

_SMALL_ERRORS = ("one word", "added detail")
_GREY = Clip(np.full((2, 256, 448, 3), 128, np.uint8), (0, 1), (2.5, 7.5), 0, 1, 10, key="grey")


class Score(BaseModel):
    clip: str
    blind: bool
    test: str
    claims: str
    true: bool | None
    support: float
    text: str
    parts: dict[str, float]


async def own_trials(run):
    try:
        caption = await run.task.kind.answer(run)
    except JobError as error:
        print(f"{run.state.job.url} has no caption by the model: {error}", file=sys.stderr)
        return []
    return [Trial("own caption", None, sentence) for sentence in sentences(caption.value)]


async def scores_of(supervisor, state, name, clip, trials, with_own, with_facts):
    """A text has the support of its weakest claim."""
    task, blind, scores, known = state.recipe.tasks["caption"], clip is _GREY, [], []
    clip = replace(clip, revisited=True)
    run = TaskRun(supervisor, state, "caption", task, clip)
    async with supervisor.admit(clip):
        trials += await own_trials(run) if with_own else []
        for test, true, text in trials:
            for claims in ("sentences", "facts") if with_facts and test in _SMALL_ERRORS else ("sentences",):
                verifier = Verifier(run, run, Verify(claims=claims))
                checked = await verifier.check(await verifier.split(text), known)
                known += checked
                parts = {claim.text: claim.support for claim in checked}
                fields = {"test": test, "claims": claims, "true": true, "text": text, "parts": parts}
                scores.append(Score(clip=name, blind=blind, support=min(parts.values()), **fields))
    return scores


async def measure(folder, captions, todo, out, limits):
    settings = load_settings()
    configure_logs("warning")
    recipe, engine = load_recipe(settings.recipe), create_engine(settings.engine)
    if "caption" not in recipe.tasks or not recipe.tasks["caption"].kind.sees_video:
        raise ConfigError(f"the recipe {recipe.name!r} has no task `caption` that describes the video; choose another")
    supervisor = EngineSupervisor(engine, settings.pipeline)
    decode = settings.decode.model_copy(update={"processes": 1, "nvdec_processes": 0})
    try:
        model = await supervisor.start()
        planner_for(load_recipe("audit"), model)  # refuses an engine that cannot verify
        planner = replace(planner_for(recipe, model), may_split=False)
        async with DecoderPool(settings.sources, decode, read_anything=True) as pool:
            for name, blind in tqdm(todo, unit="clip"):
                state = JobState(Job(url=str(folder / name)), recipe, recipe.tasks, planner, Span(), batch=0)
                try:
                    clip = _GREY if blind else await pool.decode(state.job.url, state.span, planner, state.batch)
                    trials = list(trials_for(name, captions))
                    wanted = (not blind and name in [*captions][:limit] for limit in limits)
                    scores = await scores_of(supervisor, state, name, clip, trials, *wanted)
                except JobError as error:
                    print(f"{name} is left out: {error}", file=sys.stderr)
                    continue
                with out.open("a", encoding="utf-8") as file:
                    file.writelines(score.model_dump_json() + "\n" for score in scores)
    finally:
        await engine.close()


def read_captions(path):
    captions = TypeAdapter(dict[str, list[str]]).validate_json(path.read_text("utf-8-sig"))
    captions = {name: [text.strip() for text in texts if sentences(text)] for name, texts in captions.items()}
    captions = {name: texts for name, texts in captions.items() if texts}
    if len(captions) < 2:
        raise ConfigError(f"{path} has captions for {len(captions)} clips; the test needs at least two")
    return captions


def read_scores(path):
    lines = path.read_text("utf-8-sig").split("\n") if path.exists() else []
    return [Score.model_validate_json(line) for line in lines if line.strip()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--own", type=int, metavar="N", help="have the model caption the first N clips only")
    parser.add_argument("--facts", type=int, metavar="N", help="split into facts for the first N clips only")
    args = parser.parse_args()
    try:
        captions = read_captions(reading := args.folder / "captions.json")
        saved = read_scores(reading := args.out)
        done = {(score.clip, score.blind) for score in saved}
        if todo := [(name, blind) for blind in (False, True) for name in captions if (name, blind) not in done]:
            asyncio.run(measure(args.folder.resolve(), captions, todo, args.out, (args.own, args.facts)))
    except ValidationError as error:
        sys.exit(f"{reading}: {explain(error)}")
    except UnicodeDecodeError:
        sys.exit(f"{reading} is not UTF-8; save it again as that")
    except (ClipmillError, OSError) as error:
        sys.exit(str(error))
    print(table([score.model_dump() for score in read_scores(args.out)]))


if __name__ == "__main__":
    main()
