"""A job is blamed only on evidence that the engine answers others."""

import asyncio
import json
from collections import Counter
from contextlib import closing

import pytest

from clipmill import Job, Result
from clipmill.engines import create_engine
from clipmill.errors import EngineBusy, EngineUnavailable
from clipmill.settings.engine import EngineSettings
from tests.support.chat_server import ChatServer, Reply, completion
from tests.support.pipelines import pipeline_for, until
from tests.support.scripted import CAPTION, TAG, ScriptedEngine


def answer_well(body):
    return completion(json.dumps(TAG) if "response_format" in body else CAPTION)


@pytest.fixture
def server():
    with closing(ChatServer()) as server:
        server.answer = answer_well
        yield server


@pytest.fixture
def remote(root, server):
    settings = EngineSettings(kind="openai", model="mine", family="qwen3-vl", base_url=f"{server.address}/v1")
    return pipeline_for(root, create_engine(settings), canary=True)


def clips(video, count):
    return [
        Job(url=video, start_frame=10 + number, end_frame=11 + number, tasks=["caption"]) for number in range(count)
    ]


@pytest.mark.parametrize("status", [500, 502, 504, 404])
async def test_jobs_wait_while_the_server_fails_all_video(remote, server, video, status):
    async with remote as pipeline:
        server.answer = lambda body: Reply(status, "no video") if "video_url" in str(body) else completion()
        jobs = asyncio.gather(*map(pipeline.label, clips(video, 3)))
        await until(lambda: len(server.posts) > 30 or jobs.done())
        assert str(status) in pipeline.load().outages["the engine"]
        server.answer = answer_well
        assert {type(outcome) for outcome in await jobs} == {Result}
        assert not pipeline.load().outages


async def test_a_job_that_alone_gets_502_ends_with_the_status_and_the_message(remote, server, video):
    of_canary = []

    def fail_other_tags(body):
        return (
            Reply(502, "upstream reset") if "response_format" in body and body not in of_canary else answer_well(body)
        )

    server.answer = lambda body: of_canary.append(body) or answer_well(body)
    async with remote as pipeline:
        server.answer = fail_other_tags
        failure, *others = await asyncio.gather(*map(pipeline.label, [Job(url=video, end_frame=1), *clips(video, 3)]))
    assert (failure.error.code, {type(outcome) for outcome in others}) == ("engine_error", {Result})
    assert "502: upstream reset" in failure.error.message


async def test_only_the_job_that_kills_the_server_each_time_is_blamed(root, video):
    deaths, up = 0, asyncio.Event()
    up.set()

    async def fragile(request):
        nonlocal deaths
        before = deaths
        if up.is_set() and request.clip.start_frame == 12:
            deaths += 1
            up.clear()
            asyncio.get_running_loop().call_later(0.2, up.set)
        if up.is_set():
            await asyncio.sleep(0.05)
        if not up.is_set() or deaths != before:
            raise EngineUnavailable("connection refused")

    async with pipeline_for(root, ScriptedEngine(fragile)) as pipeline:
        outcomes = await asyncio.gather(*map(pipeline.label, clips(video, 8)))
    assert Counter(map(type, outcomes))[Result] == 7
    assert (outcomes[2].error.code, "connection refused" in outcomes[2].error.message) == ("engine_error", True)


async def test_a_rate_limit_that_lets_the_small_witness_through_blames_no_job(root, video):
    refusals = iter(range(8))

    async def limited(request):
        if request.generation.max_tokens > 1 and next(refusals, None) is not None:
            raise EngineBusy("429")

    async with pipeline_for(root, ScriptedEngine(limited), backoff_seconds=0.001) as pipeline:
        assert isinstance(await pipeline.label(*clips(video, 1)), Result)
