"""Named models: their frames, their names in a result, and what happens while one is down."""

import asyncio
import json
from dataclasses import replace

import pytest

from clipmill import Job
from clipmill.errors import ConfigError, EngineDead, EngineUnavailable
from clipmill.families.images import Images
from clipmill.pipeline import Pipeline
from clipmill.pipeline.progress import Progress
from clipmill.recipes import load_recipe
from clipmill.settings import Settings
from tests.support.pipelines import pipeline_for, until
from tests.support.recipes import write_recipe
from tests.support.schemas import published
from tests.support.scripted import CAPTION, recording, verdict

JUDGED = {"extends": "economy", "tasks": {"caption": {"verify": {"model": "judge"}}}}


def other(script=None, **changes):
    """A model of another family, on an engine that can be switched off."""

    async def answer(request):
        await engine.check()
        return await script(request) if script else None

    async def check():
        if engine.down:
            raise EngineUnavailable("connection refused")

    async def start():
        await check()
        return engine.model

    engine = recording(answer)
    engine.model = replace(engine.model, **{"name": "other", "family": Images(patch=28, image_tokens=200), **changes})
    engine.down, engine.check, engine.start = False, check, start
    return engine


async def test_a_judge_gets_frames_of_its_own_from_the_one_decode_and_changes_nothing_that_is_written(
    root, video, tmp_path
):
    async def doubt(request):
        return verdict(0.4)

    writer, judge, decodes = recording(), other(doubt, context_length=2000), []
    async with pipeline_for(root, writer, write_recipe(tmp_path, **JUDGED), models={"judge": judge}) as pipeline:
        decode = pipeline._pool.decode
        pipeline._pool.decode = lambda *arguments: decodes.append(arguments) or decode(*arguments)
        result = await pipeline.label(Job(url=video))
        assert len(decodes) == 1
        plain = await pipeline.label(Job(url=video, recipe="economy"))

    written, alone, [asked] = writer.requests[0].clip, writer.requests[2].clip, judge.requests
    assert (written.seconds, written.revisited, (written.pixels == alone.pixels).all()) == (alone.seconds, False, True)
    assert (result.details.frames, result.details.measurements) == (plain.details.frames, plain.details.measurements)
    assert set(result.details.flags) - set(plain.details.flags) == {"unsupported_claim"}

    count, height, width, _ = asked.clip.pixels.shape
    assert (count, len(written.indices), height % 28, width % 28) == (5, 20, 0, 0)
    assert (asked.clip.indices, asked.clip.key != written.key) == ((0, 50, 100, 149, 199), True)
    assert asked.text == f'Is this true of the video? "{CAPTION}" Answer yes or no.'
    details = json.loads(result.to_json())["details"]
    assert (details["written_by"], details["checked_by"]) == ({"caption": "scripted"}, {"caption": "other"})
    assert details["models"] == {"judge": {"name": "other", "revision": "1"}}
    assert not {"models", "written_by", "checked_by"} & json.loads(plain.to_json())["details"].keys()
    published("result").validate(json.loads(result.to_json()))


async def test_a_named_writer_checks_itself_unless_the_main_model_is_named(root, video, tmp_path):
    tasks = {
        "own": {"prompt": "One.", "model": "large", "verify": {}},
        "judged": {"prompt": "Two.", "model": "large", "verify": {"model": "engine", "question": "So {claim}?"}},
    }
    main, large = recording(), other()
    async with pipeline_for(root, main, write_recipe(tmp_path, tasks=tasks), models={"large": large}) as pipeline:
        details = (await pipeline.label(Job(url=video, end_frame=19))).details
    assert details.written_by == {"own": "other", "judged": "other"}
    assert details.checked_by == {"own": "other", "judged": "scripted"}
    assert [request.text for request in main.requests] == [f'So "{CAPTION}"?']
    assert details.frames.width == large.requests[0].clip.pixels.shape[2] != main.requests[0].clip.pixels.shape[2]


async def test_the_writer_with_the_shortest_context_decides_the_windows(root, video, tmp_path):
    tasks = {"first": {"prompt": "One."}, "second": {"prompt": "Two.", "model": "short"}}
    main, short = recording(), other(context_length=2600)
    async with pipeline_for(root, main, write_recipe(tmp_path, tasks=tasks), models={"short": short}) as pipeline:
        result = await pipeline.label(Job(url=video))
    assert [set(window.answers) for window in result.details.windows] == [{"first", "second"}] * 4
    assert ["Two." in request.text for request in short.requests] == [True] * 5


async def test_a_model_that_the_worker_lacks_is_refused_by_name(root, video, tmp_path):
    recipe, says = write_recipe(tmp_path, **JUDGED), "tasks.caption needs the model 'judge'"
    with pytest.raises(ConfigError, match=says):
        pipeline_for(root, recording(), recipe, models={"jugde": other()})
    async with pipeline_for(root, recording()) as pipeline:
        error = (await pipeline.label(Job(url=video), published=load_recipe(recipe))).error
    assert (error.code, says in error.message) == ("unknown_recipe", True)


def test_each_model_in_the_process_gets_settings_that_fit_beside_the_others(tmp_path, monkeypatch):
    made = []
    monkeypatch.setattr("clipmill.pipeline.pipeline.create_engine", lambda own: made.append(own) or recording())
    named = {
        "large": {"model": "a", "args": {"gpu_memory_utilization": 0.8}},
        "small": {"kind": "transformers", "model": "b"},
        "placed": {"kind": "transformers", "model": "c", "args": {"device": "cuda:1"}},
    }
    recipe = write_recipe(tmp_path, extends="default", sampling={"max_clip_tokens": 30000})
    Pipeline(Settings(engine={"kind": "openai"}, models=named, recipe=recipe))
    assert [(own.max_clip_tokens, own.args.get("device")) for own in made[1:]] == [
        (30000, None), (None, "cpu"), (None, "cuda:1"),
    ]  # fmt: skip


async def test_the_canary_covers_a_judge_behind_a_condition(root, tmp_path):
    async def evade(request):
        return "Perhaps"

    tasks = {"check": {"given": "old", "when": {"tag": "never"}, "verify": {"model": "judge"}}}
    recipe = write_recipe(tmp_path, tasks=tasks)
    with pytest.raises(EngineDead, match=r"the canary.* gave no probabilities"):
        await pipeline_for(root, recording(), recipe, models={"judge": other(evade)}, canary=True).__aenter__()


@pytest.mark.parametrize("from_the_start", [True, False])
async def test_while_a_judge_is_down_its_jobs_wait_without_frames_and_the_others_go_on(
    root, video, tmp_path, from_the_start
):
    async def hang(request):
        """As a server does whose host is lost."""
        if not (from_the_start or hung):
            hung.append(request)
            judge.down = True
            await asyncio.Event().wait()

    judge, hung, recipe = other(hang), [], load_recipe(write_recipe(tmp_path, **JUDGED))
    judge.down, progress = from_the_start, [Progress() for _ in range(4)]
    async with pipeline_for(root, recording(), models={"judge": judge}, stall_seconds=2) as pipeline:
        jobs = asyncio.gather(*(pipeline.label(Job(url=video, end_frame=9), each, recipe) for each in progress))
        await until(lambda: pipeline.load().waiting == 4)
        load = pipeline.load()
        assert (load.frame_bytes, load.engine_available, load.models["judge"].available) == (0, True, False)
        assert load.outages == {"the model judge": "connection refused"}
        assert (await pipeline.label(Job(url=video, end_frame=9))).answers["caption"] == CAPTION

        late = asyncio.create_task(pipeline.label(Job(url=video, end_frame=9), deferrable := Progress(), recipe))
        await until(lambda: deferrable.waiting_for == "the model judge")
        judge.down = False
        results = [*await jobs, await late]
    assert [len(result.details.claims["caption"]) for result in results] == [1] * 5


async def test_a_clip_that_kills_the_judge_every_time_is_blamed_and_no_other(root, video, tmp_path):
    async def crash(request):
        if request.clip.start_frame == 50:
            judge.down = True
            asyncio.get_running_loop().call_later(0.1, setattr, judge, "down", False)
        await asyncio.sleep(0.01)
        await judge.check()

    judge, recipe = other(crash), write_recipe(tmp_path, **JUDGED)
    async with pipeline_for(
        root, recording(), recipe, models={"judge": judge}, attempts=1, stall_seconds=2
    ) as pipeline:
        jobs = [Job(url=video, start_frame=start, end_frame=start + 9) for start in (40, 50, 60)]
        before, poison, after = await asyncio.gather(*map(pipeline.label, jobs))
    assert (poison.error.code, "alone" in poison.error.message) == ("engine_error", True)
    assert before.details.checked_by == after.details.checked_by == {"caption": "other"}
