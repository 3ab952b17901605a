"""How well a judge finds other models' mistakes: `python -m benchmarks.claims.judge FACTS PICTURES --out scores.jsonl`.

FACTS is JSON Lines, like FaithScore's annotation.jsonl: in each row `id` names a picture, and `stage 2` maps each fact
to 1 (true) or 0 (false). PICTURES is a folder with a file for each id, whose name ends in it. The judge sees a picture
as a video of one frame. Every second picture is held out: choose a wording and a threshold on the others, and see that
they hold. Scores are saved after each picture, and no run asks what an earlier one did.
"""

import argparse
import asyncio
import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageOps
from pydantic import BaseModel, Field, ValidationError
from tqdm import tqdm

from benchmarks.claims.figures import auroc, by_truth, interval
from clipmill.clip import Clip, SpanInfo
from clipmill.concurrency import gather
from clipmill.engines import create_engine
from clipmill.engines.supervisor import EngineSupervisor
from clipmill.errors import ClipmillError, ConfigError, JobError
from clipmill.logs import configure_logs
from clipmill.nearest import unknown
from clipmill.pipeline import planner_for
from clipmill.pipeline.verifier import claim_request
from clipmill.recipes import load_recipe
from clipmill.recipes.claims import support
from clipmill.recipes.verify import QUESTION, Verify
from clipmill.schema.parse import explain
from clipmill.settings.engine import MAIN
from clipmill.settings.load import load_settings

_QUESTIONS = (QUESTION, "Statement: {claim}\nIs the statement correct? Answer yes or no.")
_THRESHOLDS = (0.3, 0.5, 0.7)


class Answer(BaseModel):
    id: str
    facts: dict[str, Literal[0, 1]] = Field(alias="stage 2")


class Score(BaseModel):
    model: str
    question: str
    picture: str
    fact: str
    support: float


def read_lines(path, row):
    rows = []
    for number, line in enumerate(path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        try:
            rows += [row.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            raise ConfigError(f"{path}, line {number}: {explain(error)}") from None
    return rows


def read_facts(path):
    """Each picture's facts, with their truth. A fact that is labelled both ways is left out."""
    labels = defaultdict(lambda: defaultdict(set))
    for answer in read_lines(path, Answer):
        for fact, true in answer.facts.items():
            labels[answer.id][fact.strip()].add(bool(true))
    return {name: {fact: all(it) for fact, it in labels[name].items() if len(it) == 1} for name in sorted(labels)}


def still(folder, picture, planner):
    if not (paths := sorted(path for path in folder.iterdir() if path.stem.endswith(picture))):
        raise ConfigError(f"{folder} has no picture whose name ends in {picture}")
    with Image.open(min(paths, key=lambda path: len(path.stem))) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    plan = planner(SpanInfo(1, 1, *image.size))
    return Clip(np.asarray(image.resize((plan.width, plan.height)))[None], (0,), (0,), 0, 0, 1, key=picture)


async def measure(settings, own, folder, todo, out):
    async def score(clip, question, fact):
        answer = await judge.generate(claim_request(Verify(question=question), fact, clip))
        if (probability := support(answer.top_logprobs)) is None:
            raise ConfigError(f"{own.model} said neither yes nor no to {question!r} about {fact!r}")
        return Score(model=own.model, question=question, picture=clip.key, fact=fact, support=probability)

    engine = create_engine(own)
    judge = EngineSupervisor(engine, settings.pipeline)
    try:
        planner = planner_for(load_recipe("audit"), await judge.start())
        for picture, asked in tqdm(todo.items(), unit="picture"):
            async with judge.admit(clip := still(folder, picture, planner)):
                scores = await gather(score(clip, *each) for each in asked)
            with out.open("a", encoding="utf-8") as file:
                file.writelines(each.model_dump_json() + "\n" for each in scores)
    finally:
        await engine.close()


def table(facts, questions, supports):
    kept = " | ".join(f"At {threshold}: kept, caught" for threshold in _THRESHOLDS)
    lines = [f"| Question | Pictures | True, false | AUROC (95%) | {kept} |", "| --- " * (4 + len(_THRESHOLDS)) + "|"]
    for question in questions:
        for part, pictures in {"chosen on": [*facts][::2], "held out": [*facts][1::2], "all": facts}.items():
            rows = [
                {"clip": picture, "true": true, "support": supports[question, picture, fact]}
                for picture in pictures
                for fact, true in facts[picture].items()
            ]
            true, false = by_truth(rows)
            if true.size and false.size:
                cells = [json.dumps(question, ensure_ascii=False), part, f"{true.size}, {false.size}"]
                cells += [f"{auroc(true, false):.2f} ({interval(rows)})"]
                cells += [f"{(true >= least).mean():.0%}, {(false < least).mean():.0%}" for least in _THRESHOLDS]
                lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def run(args):
    settings, facts, questions = load_settings(), read_facts(args.facts), args.question or _QUESTIONS
    if (own := settings.engines.get(args.model)) is None:
        raise ConfigError(f"--model: {unknown('model', args.model, settings.engines)}")
    if wrong := [question for question in questions if "{claim}" not in question]:
        raise ConfigError(f"--question {wrong[0]!r} lacks {{claim}}")

    def saved():
        scores = read_lines(args.out, Score) if args.out.exists() else []
        return {(each.question, each.picture, each.fact): each.support for each in scores if each.model == own.model}

    known, todo = saved(), defaultdict(list)
    for picture in facts:
        for question, fact in ((question, fact) for question in questions for fact in facts[picture]):
            if (question, picture, fact) not in known:
                todo[picture].append((question, fact))
    if todo:
        asyncio.run(measure(settings, own, args.pictures, todo, args.out))
    print(table(facts, questions, saved()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("facts", type=Path)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default=MAIN, help="the judge's name in the settings; the main model by default")
    parser.add_argument("--question", action="append", help="a wording with {claim} in it; may be repeated")
    configure_logs("warning")
    try:
        run(parser.parse_args())
    except (ClipmillError, JobError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
