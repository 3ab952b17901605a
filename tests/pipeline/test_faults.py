"""Faults that are not the job's never become its failure."""

import asyncio
import http.server
import shutil
import threading
from pathlib import Path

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
    answers = [Answer("", "error"), None]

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


async def test_an_engine_that_goes_wrong_later_fails_no_job_of_the_streak(root, video):
    engine = ScriptedEngine()
    async with pipeline_for(root, engine, canary=True, backoff_seconds=60) as pipeline:
        engine.script = says_nothing
        jobs = [pipeline.label(Job(url=video, start_frame=n)) for n in range(8)]
        outcomes = await asyncio.gather(*jobs, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [EngineDead] * 8


async def test_a_streak_of_bad_clips_fails_once_the_canary_has_passed(root, video):
    canaries = 0

    async def only_the_canary_passes(request):
        nonlocal canaries
        canaries += request.clip.start_frame == 0 and request.json_schema is None
        return "" if request.clip.start_frame else None

    async with pipeline_for(root, ScriptedEngine(only_the_canary_passes), canary=True, backoff_seconds=60) as pipeline:
        outcomes = await asyncio.gather(*(pipeline.label(Job(url=video, start_frame=n)) for n in range(1, 6)))
    assert ([outcome.error.code for outcome in outcomes], canaries) == (["answer_invalid"] * 5, 2)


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


@pytest.fixture
def host(video):
    """Serves the video at any path, but answers 503 while `fails(path)` holds."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            status, body = (503, b"") if server.fails(self.path) else (200, Path(video).read_bytes())
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


async def test_a_host_that_stumbles_is_retried_and_one_bad_file_does_not_condemn_it(root, host):
    host.fails = lambda path: path == "/bad.mp4" or host.paths.count(path) < 3
    async with pipeline_for(root, ScriptedEngine(), networks=["127.0.0.1/32"]) as pipeline:
        assert (await pipeline.label(Job(url=f"{host.url}/bad.mp4"))).error.code == "source_unavailable"
        assert host.paths.count("/bad.mp4") == 6
        assert isinstance(await pipeline.label(Job(url=f"{host.url}/good.mp4")), Result)


async def test_many_bad_files_on_a_healthy_host_cost_its_good_ones_nothing(root, host):
    host.fails = lambda path: path.startswith("/bad")
    jobs = [Job(url=f"{host.url}/{'good' if number % 5 == 4 else 'bad'}{number}.mp4") for number in range(40)]
    async with pipeline_for(root, ScriptedEngine(), networks=["127.0.0.1/32"], source_attempts=99) as pipeline:
        outcomes = [asyncio.create_task(pipeline.label(job)) for job in jobs]
        assert {type(outcome) for outcome in await asyncio.gather(*outcomes[4::5])} == {Result}
        for outcome in outcomes:
            outcome.cancel()
        await asyncio.wait(outcomes)


async def test_a_host_that_stays_down_fails_fast_and_is_used_again_when_it_returns(root, video, host):
    host.fails = lambda path: True
    async with pipeline_for(root, ScriptedEngine(), networks=["127.0.0.1/32"], backoff_seconds=0.05) as pipeline:
        jobs = [Job(url=f"{host.url}/{number}.mp4") for number in range(100)]
        *failures, healthy = await asyncio.gather(*map(pipeline.label, [*jobs, Job(url=video)]))
        assert {failure.error.code for failure in failures} == {"source_unavailable"}
        assert isinstance(healthy, Result)
        assert len(host.paths) < 200  # without the breaker, 600
        host.fails = lambda path: False
        async with asyncio.timeout(120):
            while not isinstance(await pipeline.label(jobs[0]), Result):
                pass
        assert {type(outcome) for outcome in await asyncio.gather(*map(pipeline.label, jobs[:5]))} == {Result}
