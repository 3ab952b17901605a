"""Faults that are not the job's never become its failure."""

import asyncio
import shutil

import pytest

from clipmill import Job, Result
from clipmill.clip import Answer
from clipmill.errors import ConfigError, EngineDead, EngineUnavailable
from tests.support.pipelines import pipeline_for, until
from tests.support.scripted import ScriptedEngine


async def test_jobs_wait_for_an_engine_that_is_away(root, video):
    refused = 0

    async def away(request):
        nonlocal refused
        refused += 1
        raise EngineUnavailable("connection refused")

    engine = ScriptedEngine(away)
    async with pipeline_for(root, engine) as pipeline:
        job = asyncio.create_task(pipeline.label(Job(url=video)))
        await until(lambda: refused > 12)
        assert not pipeline.load().engine_available
        engine.script = None
        assert (await job).details.flags == []
        assert pipeline.load().engine_available


async def test_an_engines_passing_error_is_retried_with_the_same_request(root, video):
    answers = [Answer("", "error"), None, None]  # the second is for the witness

    async def script(request):
        assert request.generation.temperature == 0
        return answers.pop(0)

    async with pipeline_for(root, ScriptedEngine(script)) as pipeline:
        assert (await pipeline.label(Job(url=video, tasks=["caption"]))).details.flags == []


@pytest.mark.parametrize("error", [EngineDead("gone"), ConfigError("gone")])
async def test_a_dead_or_misconfigured_engine_fails_no_job(root, video, error):
    async def raises(request):
        raise error

    async with pipeline_for(root, ScriptedEngine(raises)) as pipeline:
        with pytest.raises(EngineDead, match="gone"):
            await pipeline.label(Job(url=video))


async def test_a_stalled_engine_is_noticed(root, video):
    async with pipeline_for(root, ScriptedEngine(lambda _: asyncio.Event().wait()), stall_seconds=0.2) as pipeline:
        job = asyncio.create_task(pipeline.label(Job(url=video)))
        with pytest.raises(EngineDead, match="stalled"):
            await pipeline.watch()
        assert job.cancel()


async def says_nothing(request):
    return ""


async def test_the_canary_stops_a_misconfigured_start(root):
    engine = ScriptedEngine(says_nothing)
    with pytest.raises(EngineDead, match=r"canary.*answer_invalid"):
        await pipeline_for(root, engine, canary=True).__aenter__()
    assert engine.closed


@pytest.mark.parametrize("count", [1, 8])
async def test_an_engine_that_goes_wrong_later_fails_no_job(root, video, count):
    engine = ScriptedEngine()
    async with pipeline_for(root, engine, canary=True, backoff_seconds=60) as pipeline:
        engine.script = says_nothing
        jobs = [pipeline.label(Job(url=video, start_frame=n)) for n in range(count)]
        outcomes = await asyncio.gather(*jobs, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [EngineDead] * count


async def test_bad_clips_fail_once_the_canary_has_passed(root, video):
    canaries = 0

    async def only_the_canary_passes(request):
        nonlocal canaries
        canaries += request.clip.start_frame == 0 and request.json_schema is None
        return "" if request.clip.start_frame else None

    async with pipeline_for(root, ScriptedEngine(only_the_canary_passes), canary=True, backoff_seconds=60) as pipeline:
        outcomes = await asyncio.gather(*(pipeline.label(Job(url=video, start_frame=n)) for n in range(1, 6)))
    assert [outcome.error.code for outcome in outcomes] == ["answer_invalid"] * 5
    assert canaries >= 2


async def test_jobs_wait_for_a_missing_root_while_others_run(root, video, tmp_path):
    volume = tmp_path / "volume"
    async with pipeline_for([root, volume], ScriptedEngine(), max_jobs=2) as pipeline:
        waiting = [asyncio.create_task(pipeline.label(Job(url=str(volume / "a.mp4")))) for _ in range(4)]
        await until(lambda: pipeline.load().stores_down == 1 and pipeline.load().waiting == 4)
        assert isinstance(await pipeline.label(Job(url=video)), Result)
        assert not any(job.done() for job in waiting)
        (tmp_path / "mounting").mkdir()
        shutil.copy(video, tmp_path / "mounting" / "a.mp4")
        (tmp_path / "mounting").rename(volume)
        assert {type(outcome) for outcome in await asyncio.gather(*waiting)} == {Result}
        assert pipeline.load().stores_down == 0
