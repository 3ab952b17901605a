"""A hung or crashed decoder costs its own job only, and no decoder outlives its parent."""

import asyncio
import json
import logging
import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
import structlog

from clipmill.clip import Span
from clipmill.errors import Code, JobError, Stage, StoreDown
from clipmill.families import FAMILIES
from clipmill.logs import configure_logs
from clipmill.recipes import Sampling
from clipmill.schema.failure import Failure
from clipmill.schema.job import Job
from clipmill.services.metrics import Metrics
from clipmill.settings.sources import DecodeSettings, SourceSettings
from clipmill.video import DecoderPool, fallback
from clipmill.video.planner import FramePlanner
from clipmill.video.pool.ipc import Channel
from tests.support.decoding import numbers
from tests.support.planners import Hold, crash, devour, fail, imported_modules
from tests.support.videos import Take, write_video


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return str(write_video(tmp_path_factory.mktemp("pool") / "a.mp4", 100, options={"g": "10"}))


@pytest.fixture
def json_logs(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    before = structlog.get_config()
    yield partial(configure_logs, style="json")
    structlog.configure(**before)


def pool_of(processes=1, sources=None, **decode):
    return DecoderPool(
        SourceSettings(**sources or {}), DecodeSettings(processes=processes, **decode), read_anything=True
    )


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.01)


async def held(pool, video, flag):
    """A call that is inside a decoder, and that decoder's process id."""
    call = asyncio.create_task(pool.decode(video, Span(), Hold(flag)))
    await until(flag.exists)
    return call, int(flag.read_text())


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_hundreds_of_calls_each_get_their_own_frames_which_use_up_no_descriptors_and_are_freed(video):
    limits, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE), psutil.Process().num_fds
    async with pool_of(2) as pool:
        before = descriptors()
        resource.setrlimit(resource.RLIMIT_NOFILE, (2 * before + 60, limits[1]))
        try:
            spans = [Span(n % 90, n % 90 + 9) for n in range(before + 100)]
            clips = await asyncio.gather(*(pool.decode(video, span, Take(4, 128, 128), 1) for span in spans))
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert [*map(numbers, clips)] == [tuple(span.start_frame + at for at in (0, 3, 6, 9)) for span in spans]
        view = clips[0].pixels[1:]
        del clips
        await asyncio.sleep(0)
        assert descriptors() <= before + 3  # the view, and each decoder's last reply
        assert view.any()


async def test_a_decoder_imports_no_engine_tokenizer_or_network_library(video, web):
    planner = FramePlanner(Sampling(), FAMILIES["qwen3-vl"], room=8000)
    async with pool_of() as pool:
        assert (await pool.decode(web.file("/a.mp4", Path(video).read_bytes()), Span(), planner)).end_frame == 99
        modules, _ = await pool.run(video, imported_modules)
    assert "clipmill.video.planner" in modules
    assert not modules & {
        "clipmill.engines",
        "tokenizers",
        "transformers",
        "torch",
        "vllm",
        "httpx",
        "obstore",
        "kafka",
    }


async def test_an_internal_error_logs_its_traceback_without_credentials(video, capsys, json_logs):
    json_logs()
    async with pool_of() as pool:
        with pytest.raises(JobError, match="ValueError in fail") as caught:
            await pool.decode(video, Span(), partial(fail, "https://me:secret@videos.test/a.mp4"))
    (line,) = capsys.readouterr().err.splitlines()
    assert "in sample_frames" in json.loads(line)["exception"]
    assert "videos.test" in line and "secret" not in line + caught.value.message


async def test_a_fall_back_is_counted_by_its_reason(video, tmp_path):
    fallback.unreported.clear()
    async with pool_of() as pool:
        for url in (video, *[str(write_video(tmp_path / "a.avi"))] * 2):
            await pool.decode(url, Span(), Take())
    (metrics := Metrics()).count(Failure.of(Job(url=video), JobError(Code.INVALID_JOB, Stage.PARSE, "")))
    read = partial(metrics.registry.get_sample_value, "clipmill_seek_fallbacks_total")
    assert {reason: count for reason in fallback.Reason if (count := read({"reason": reason}))} == {"format": 2}


async def test_a_call_that_is_cancelled_while_it_waits_for_a_range_frees_its_decoder(video, web):
    release = threading.Event()
    url = web.route("/a.mp4", lambda request: release.wait() if web.requests[1:] else request.send_file(data))
    data = write_video(Path(video).with_suffix(".ts")).read_bytes() * 1000
    async with pool_of(sources={"short_file_bytes": 0}) as pool:
        call = asyncio.create_task(pool.decode(url, Span(), Take()))
        await until(lambda: web.requests[1:])
        call.cancel()
        assert numbers(await pool.decode(video, Span(5, 5), Take())) == (5,)
    release.set()


async def test_a_crash_or_too_much_memory_fails_only_that_call(video):
    async with pool_of(max_memory_bytes=1 << 30) as pool:
        calls = [pool.decode(video, Span(), planner) for planner in (Take(), crash, Take(), devour, Take())]
        first, crashed, second, devoured, third = await asyncio.gather(*calls, return_exceptions=True)
    assert (crashed.code, "signal 11" in crashed.message) == (Code.DECODER_CRASHED, True)
    assert (devoured.code, "decode.max_memory_bytes" in devoured.message) == (Code.VIDEO_TOO_LARGE, True)
    assert numbers(first) == numbers(second) == numbers(third) == (0, 33, 66, 99)


async def test_a_hung_decoder_is_killed_and_slow_fetching_does_not_count_as_hanging(video, web, tmp_path):
    def slowly(request):
        time.sleep(4.5)
        request.send_file(Path(video).read_bytes())

    async with pool_of(2, timeout_seconds=4) as pool:
        hung, pid = await held(pool, video, tmp_path / "held")
        os.kill(pid, signal.SIGSTOP)
        clip = await pool.decode(web.route("/slow.mp4", slowly), Span(), Take())
        with pytest.raises(JobError) as caught:
            await hung
        assert (caught.value.code, is_gone(pid)) == (Code.DECODE_TIMEOUT, True)
        assert clip.timings["fetch"] >= 4.5


async def test_a_server_that_drips_is_given_up(web):
    def drip(request):
        request.answer(200, headers={"Content-Length": 10**6})
        while True:
            request.wfile.write(b"\0")
            time.sleep(0.05)

    async with pool_of(sources={"timeout_seconds": 1}) as pool:
        with pytest.raises(JobError, match=r"sources\.timeout_seconds") as caught:
            await pool.decode(web.route("/drip.mp4", drip), Span(), Take())
    assert caught.value.code is Code.SOURCE_UNAVAILABLE


async def test_cancelled_calls_free_their_decoder(video, tmp_path):
    async with pool_of() as pool:
        running, _ = await held(pool, video, tmp_path / "held")
        waiting = asyncio.create_task(pool.decode(video, Span(), Hold(tmp_path / "never")))
        await asyncio.sleep(0)
        running.cancel()
        waiting.cancel()
        assert numbers(await pool.decode(video, Span(5, 5), Take())) == (5,)
    assert not (tmp_path / "never").exists()


async def test_signals_meant_for_the_parent_leave_a_clip_to_finish_and_leaving_ends_the_decoder(video, tmp_path):
    async with pool_of() as pool:
        call, pid = await held(pool, video, tmp_path / "held")
        os.kill(pid, signal.SIGTERM)
        os.kill(pid, signal.SIGINT)
        (tmp_path / "held").unlink()
        assert len((await call).pixels) == 1
    assert is_gone(pid)


async def test_a_busy_decoder_dies_with_its_killed_parent_whose_main_it_never_imports(video, tmp_path):
    (tmp_path / "parent.py").write_text(f"""
import asyncio, pathlib
from clipmill.clip import Span
from clipmill.settings.sources import DecodeSettings, SourceSettings
from clipmill.video import DecoderPool
from tests.support.planners import Hold

async def main():
    async with DecoderPool(SourceSettings(), DecodeSettings(processes=1), read_anything=True) as pool:
        await pool.decode({video!r}, Span(), Hold(pathlib.Path({str(tmp_path / "held")!r})))

asyncio.run(main())
""")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, tmp_path / "parent.py"], env=environment) as parent:
        try:
            await until((tmp_path / "held").exists)
        finally:
            parent.kill()
    await until(lambda: is_gone(int((tmp_path / "held").read_text())))


async def test_calls_of_one_batch_share_one_fetch_and_a_later_batch_checks_it(video, web):
    url = web.file("/a.mp4", Path(video).read_bytes())
    async with pool_of() as pool:
        clips = await asyncio.gather(*(pool.decode(url, Span(n, n + 9), Take(), 1) for n in range(0, 100, 10)))
        assert len(web.requests) == 1
        assert (await pool.decode(url, Span(0, 9), Take(), 2)).key == clips[0].key
        assert len(web.requests) == 2


async def test_only_the_allowed_file_is_read_and_a_missing_root_is_no_jobs_fault(video, tmp_path):
    async with DecoderPool(SourceSettings(local_roots=[tmp_path / "mount"]), DecodeSettings(processes=1)) as pool:
        with pytest.raises(JobError, match="outside the folders"):
            await pool.decode(video, Span(), Take())
        pool.allow_file(video)
        assert (await pool.decode(video, Span(), Take())).end_frame == 99
        with pytest.raises(StoreDown, match="mount"):
            await pool.decode(str(tmp_path / "mount" / "a.mp4"), Span(), Take())


def test_processes_on_the_gpu_come_on_top_of_those_on_the_cpu():
    assert pool_of(5, nvdec_processes=3).processes == 8


async def test_a_decoder_is_given_no_secret(video, web, tmp_path, monkeypatch):
    for name in ("CLIPMILL_KAFKA__PASSWORD", "CLIPMILL_ENGINE__API_KEY", "HF_TOKEN", "NVIDIA_API_KEY", "ANY_OTHER"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    sent, send = [], Channel.send
    monkeypatch.setattr(Channel, "send", lambda self, message: (sent.append(message), send(self, message)))
    url = web.file("/a.mp4", Path(video).read_bytes()) + "?token=hunter2"
    store = {"access_key_id": "me", "secret_access_key": "hunter2", "buckets": ["clips"]}
    async with pool_of(sources={"stores": {"s3": store}}) as pool:
        call, pid = await held(pool, url, tmp_path / "flag")
        environment = psutil.Process(pid).environ()
        call.cancel()
    assert environment["CUDA_VISIBLE_DEVICES"] == "3"
    assert "hunter2" not in environment.values()
    assert len(sent) > 2
    assert b"hunter2" not in pickle.dumps(sent, pickle.HIGHEST_PROTOCOL)
