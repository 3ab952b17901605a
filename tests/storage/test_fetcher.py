"""Fetching ahead: how often a file is asked for, how much memory it holds, and who waits for it."""

import asyncio
import os
import threading
from contextlib import AsyncExitStack

import pytest

from clipmill import Job, Result
from clipmill.settings.sources import SourceSettings
from clipmill.storage.fetcher import Fetcher
from tests.support.pipelines import pipeline_for, until
from tests.support.scripted import ScriptedEngine
from tests.support.videos import write_video
from tests.support.web import WebServer

MIB = 1 << 20
LOOPBACK = ["127.0.0.1/32"]


@pytest.fixture
async def fetcher():
    """It keeps 2 MiB, holds 6 MiB and 3 MiB of one host, and puts a download of over 2 MiB on disk."""
    fetcher = Fetcher(SourceSettings(max_prefetch_bytes=8 * MIB, short_file_bytes=MIB), read_anything=True)
    yield fetcher
    await fetcher.close()


async def content(fetcher, url, batch=None):
    async with fetcher.open(url, batch, whole=False) as fetched:
        data = b""
        while len(data) < fetched.file.size:
            data += await fetched.file.read(len(data), fetched.file.size, fetched.meter)
        return data


async def test_a_short_file_is_all_there_before_it_is_read_and_a_later_batch_fetches_only_its_head(fetcher, web):
    url = web.file("/a.mp4", data := os.urandom(MIB))
    async with fetcher.open(url, 1, whole=False):
        assert web.bytes_sent == MIB
    assert [await content(fetcher, url, batch) for batch in (1, 2)] == [data] * 2
    assert web.bytes_sent == MIB + MIB // 4


@pytest.mark.parametrize("order", [(b"moov", b"mdat"), (b"mdat", b"moov")])
async def test_of_a_long_file_only_the_head_and_the_index_are_fetched_ahead(fetcher, web, order):
    sizes = {b"moov": MIB // 2, b"mdat": 8 * MIB}
    data = b"".join(sizes[name].to_bytes(4) + name + bytes(sizes[name] - 8) for name in order)
    async with fetcher.open(web.file("/a.mp4", data), 1, whole=False) as fetched:
        index = data.index(b"moov") - 4
        await fetched.file.read(index + MIB // 4, index + MIB // 2, fetched.meter)
    assert len(web.requests) == 2 and web.bytes_sent < MIB


@pytest.mark.parametrize("size", [MIB, 5 * MIB], ids=["in-memory", "on-disk"])
async def test_a_download_is_kept_until_its_server_says_that_it_has_changed(fetcher, web, size):
    versions = [os.urandom(size)]

    def respond(request):
        tag = f'"{len(versions)}"'
        unchanged = request.headers.get("If-None-Match") == tag
        request.answer(304) if unchanged else request.answer(200, versions[-1], {"ETag": tag})

    url = web.route("/a.mp4", respond)
    assert [await content(fetcher, url, batch) for batch in range(3)] == versions * 3
    assert web.bytes_sent == size
    versions.append(os.urandom(size))
    assert await content(fetcher, url, 3) == versions[1]


@pytest.mark.parametrize("tagged", [True, False])
async def test_a_job_that_is_sent_after_a_change_never_gets_the_old_download(tmp_path, web, tagged):
    def respond(request):
        request.answer(200, versions[-1], {"ETag": len(versions)} if tagged else {})

    versions, url = [write_video(tmp_path / "old.mp4", 10).read_bytes()], web.route("/a.mp4", respond)
    async with pipeline_for(tmp_path, ScriptedEngine(), networks=LOOPBACK) as pipeline, pipeline._pool.fetch(url):
        versions.append(write_video(tmp_path / "new.mp4", 20).read_bytes())
        assert (await pipeline.label(Job(url=url))).end_frame == 19


@pytest.mark.parametrize("ranges", [True, False])
async def test_one_host_holds_only_its_share_of_the_memory_and_all_is_given_back(fetcher, web, ranges):
    data = os.urandom(MIB)
    urls = [web.file(f"/{number}.mp4", data, ranges=ranges) for number in range(5)]
    async with AsyncExitStack() as stack:
        for url in urls[:3]:
            await stack.enter_async_context(fetcher.open(url, 1, whole=True))
        waiting, cancelled = (asyncio.create_task(content(fetcher, url)) for url in urls[3:])
        await until(lambda: len({path for path, _ in web.requests}) == 5)
        with WebServer() as other:
            assert await content(fetcher, other.file("/a.mp4", data)) == data
        assert not waiting.done()
        cancelled.cancel()
    assert await waiting == data
    await until(lambda: fetcher.memory.used == 0)


async def test_files_that_wait_for_memory_all_arrive_from_a_cdn_that_has_ranges_only_once_it_has_cached_them(
    fetcher, web
):
    data, cached = os.urandom(MIB), set()

    def respond(request):
        ranges = request.path in cached
        cached.add(request.path)
        request.send_file(data, ranges=ranges)

    urls = [web.route(f"/{number}.mp4", respond) for number in range(9)]
    async with AsyncExitStack() as stack:
        for url in urls[:3]:
            await stack.enter_async_context(fetcher.open(url, 1, whole=True))
        waiting = asyncio.gather(*(content(fetcher, url) for url in urls[3:]))
        await until(lambda: len(cached) == len(urls))
    assert await asyncio.wait_for(waiting, 30) == [data] * 6
    await until(lambda: fetcher.memory.used == 0)


@pytest.mark.parametrize("etag", [True, False])
async def test_110_clips_of_a_file_on_a_server_without_ranges_download_it_once_or_twice(tmp_path, web, etag):
    url = web.file("/a.mp4", write_video(tmp_path / "a.mp4", 120).read_bytes(), ranges=False, etag=etag)
    async with pipeline_for(tmp_path, ScriptedEngine(), networks=LOOPBACK) as pipeline:
        jobs = [Job(url=url, start_frame=number, end_frame=number + 9) for number in range(110)]
        assert [result.start_frame for result in await asyncio.gather(*map(pipeline.label, jobs))] == [*range(110)]
    assert len(web.requests) <= 2


async def test_a_stalled_host_gets_only_some_of_its_jobs_and_holds_up_no_local_one(tmp_path, web):
    video, release = write_video(tmp_path / "a.mp4"), threading.Event()
    url = web.route("/a.mp4", lambda request: release.wait() and request.send_file(video.read_bytes()))
    async with pipeline_for(tmp_path, ScriptedEngine(), networks=LOOPBACK) as pipeline:
        stalled = [asyncio.create_task(pipeline.label(Job(url=f"{url}?n={number}"))) for number in range(30)]
        await until(lambda: len(web.requests) >= 16)
        assert isinstance(await pipeline.label(Job(url=str(video))), Result)
        assert (len(web.requests), sum(pipeline.load().jobs.values())) == (16, 30)
        release.set()
        assert {type(outcome) for outcome in await asyncio.gather(*stalled)} == {Result}
