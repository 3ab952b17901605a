"""Embeddings, on real SigLIP 2, or on a script where the numbers must be known."""

import asyncio
import json
import math
import subprocess
from dataclasses import replace

import pytest

from clipmill import Job
from clipmill.clip import Answer, Role
from clipmill.engines.roles import role_of
from clipmill.errors import ConfigError, EngineUnavailable
from clipmill.pipeline import Pipeline
from clipmill.pipeline.models import engine_settings, models_to_start
from clipmill.recipes import load_recipe
from clipmill.settings import Settings
from clipmill.settings.engine import EngineSettings
from tests.support.pipelines import pipeline_for
from tests.support.recipes import write_recipe
from tests.support.schemas import published
from tests.support.scripted import CAPTION, recording
from tests.support.speech import SIGLIP

TEXTS = {"early": (5, 0), "late": (0, 5)}
EMBED = {"model": "embedding", "embed": {"pairs": {"soon": {"like": "early", "unlike": ["late"]}}}}


def embedder(of_frame=lambda number: (2, 0) if number < 150 else (0, 3)):
    async def embed(request):
        vectors = map(of_frame, request.clip.indices) if request.clip else [TEXTS.get(request.text, (1, 1))]
        return Answer("", "stop", vectors=tuple(vectors))

    engine = recording(embed)
    engine.model = replace(engine.model, name="embedder", role=Role.EMBED)
    return engine


async def test_siglip_tells_clips_by_what_they_show_without_a_captioning_model(root, tmp_path, capfd, caplog):
    for colour in ("red", "blue"):
        subprocess.run(
            ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", f"color={colour}:d=1", root / f"{colour}.mp4"], check=True
        )
    pairs = {"red": {"like": "A PLAIN RED PICTURE", "unlike": "a plain blue picture"}}
    recipe = write_recipe(tmp_path, tasks={"embedding": {"model": "embedding", "embed": {"frames": 1, "pairs": pairs}}})
    settings = Settings(
        recipe=recipe, models={"embedding": SIGLIP}, decode={"processes": 1}, pipeline={"canary": False}
    )
    async with Pipeline(settings, read_anything=True) as pipeline:
        red, blue = await asyncio.gather(*(pipeline.label(Job(url=str(root / f"{c}.mp4"))) for c in ("red", "blue")))

    assert (len(red.embedding), math.hypot(*red.embedding)) == (768, pytest.approx(1, abs=0.001))
    assert red.details.scores["embedding"]["red"] > 0.9 > 0.1 > blue.details.scores["embedding"]["red"]
    made = red.details.embedded_by["embedding"]
    assert (made.name, len(made.revision), red.details.model) == (SIGLIP["model"], 40, made)
    assert len(red.to_json()) < 8000
    printed = capfd.readouterr().err + caplog.text
    assert [noise for noise in ("Loading weights", "vocabulary") if noise in printed] == []
    published("result").validate(json.loads(red.to_json()))


async def test_it_takes_frames_of_the_one_decode_and_its_scores_decide_what_else_runs(root, video, tmp_path):
    tasks = {"embedding": EMBED, "caption": {"prompt": "Go.", "when": {"details.scores.embedding.soon": {"over": 0.5}}}}
    writer, engine, decodes = recording(), embedder(), []
    async with pipeline_for(
        root, writer, write_recipe(tmp_path, tasks=tasks), models={"embedding": engine}
    ) as pipeline:
        decode = pipeline._pool.decode
        pipeline._pool.decode = lambda *arguments: decodes.append(arguments) or decode(*arguments)
        whole, late = [await pipeline.label(Job(url=video, start_frame=start)) for start in (0, 150)]

    assert (whole.embedding, whole.caption) == ([round(3 / 10**0.5, 4), round(1 / 10**0.5, 4)], CAPTION)
    assert (late.embedding, late.caption, len(decodes), len(writer.requests)) == ([0, 1], None, 2, 1)
    assert engine.requests[0].clip.indices == tuple(whole.details.frames.indices[at] for at in (5, 15, 25, 35))
    assert [request.text for request in engine.requests if not request.clip] == ["early", "late"]


async def test_a_long_clip_has_one_vector_for_all_its_windows(root, video, tmp_path):
    recipe = write_recipe(tmp_path, tasks={"embedding": EMBED}, sampling={"max_clip_tokens": 512, "window_seconds": 5})
    async with pipeline_for(root, None, recipe, models={"embedding": embedder()}) as pipeline:
        result = await pipeline.label(Job(url=video))
    assert [window.answers for window in result.details.windows] == [{}] * 4
    assert result.embedding == pytest.approx([3 / 10**0.5, 1 / 10**0.5], abs=0.0001)
    assert result.details.scores == {"embedding": {"soon": 1}}


@pytest.mark.parametrize("vector", [(0, 0), (math.nan, 1)])
async def test_a_vector_without_a_direction_is_no_result(root, video, vector):
    async with pipeline_for(root, None, "embed", models={"embedding": embedder(lambda _: vector)}) as pipeline:
        assert (await pipeline.label(Job(url=video))).error.code == "answer_invalid"


async def test_a_main_model_that_the_recipe_does_not_ask_holds_nothing_up(root, video):
    async def down():
        raise EngineUnavailable("connection refused")

    (main := recording()).start = down
    async with pipeline_for(root, main, "embed", models={"embedding": embedder()}, canary=True) as pipeline:
        result = await pipeline.label(Job(url=video))
        assert (len(result.embedding), pipeline.load().blocked) == (2, False)


def test_the_main_model_starts_for_a_recipe_that_asks_it_or_for_a_worker_that_names_it():
    plain, named = (Settings(engine=engine, models={"embedding": SIGLIP}) for engine in ({}, {"model": "mine"}))
    assert models_to_start(plain, load_recipe("default")) == ["engine", "embedding"]
    assert models_to_start(plain, load_recipe("embed")) == ["embedding"]
    assert models_to_start(named, load_recipe("embed")) == ["engine", "embedding"]
    assert models_to_start(named, load_recipe("embed"), serves_others=False) == ["embedding"]
    assert engine_settings(named, load_recipe("embed"), "embedding").args == {"device": "cpu"}
    assert engine_settings(named, load_recipe("embed"), "embedding", serves_others=False).args == {}
    usual = Settings(engine={"model": EngineSettings().model}, models={"embedding": SIGLIP})
    assert models_to_start(usual, load_recipe("embed")) == ["engine", "embedding"]


def test_a_role_comes_from_the_setting_the_files_the_recipe_or_the_names(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "whisper"}')
    remote = {"kind": "openai", "base_url": "http://127.0.0.1:1/v1"}
    assert role_of(EngineSettings(model=str(tmp_path), role="embed")) == "embed"
    assert role_of(EngineSettings(model=str(tmp_path)), Role.GENERATE) == "transcribe"
    assert role_of(EngineSettings(**remote, model="speech-captioner"), Role.GENERATE) == "generate"
    assert role_of(EngineSettings(**remote, model="mine"), None, "embedding") == "embed"
    assert role_of(EngineSettings(**remote, model="mine"), None, "judge") == "generate"


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"reads": ["embedding"]}, "is a vector"),
        ({"when": {"details.scores.embedding.sooon": {"over": 0.5}}}, "soon"),
        ({"when": {"details.scores.embedding": {"over": 0.5}}}, r"details\.scores\.TASK\.PAIR"),
        ({"when": {"details.scores.embedding.soon": {"over": 50}}}, "from 0 to 1"),
    ],
)
def test_a_task_cannot_use_an_embedding_wrongly(tmp_path, task, message):
    with pytest.raises(ConfigError, match=message):
        load_recipe(write_recipe(tmp_path, tasks={"embedding": EMBED, "caption": {"prompt": "Go.", **task}}))
