"""A job is blamed only on evidence that its source works for others."""

import asyncio
import shutil
import socket
import tempfile
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

from clipmill import Job, Result
from clipmill.pipeline import source_health
from clipmill.pipeline.progress import Progress
from clipmill.storage import local
from tests.support.pipelines import pipeline_for, until
from tests.support.scripted import ScriptedEngine
from tests.support.videos import write_video
from tests.support.web import WebServer, refuses


@pytest.fixture(scope="module")
def tiny(root):
    return write_video(root / "tiny.mp4", frames=4)


@pytest.fixture
def host(tiny):
    """A web server or a store. Without a `fault`, it serves every file that is not `missing`, `private` or `broken`."""

    def respond(request):
        if server.fault:
            server.fault(request)
        elif "missing" in request.path or "clipmill-probe" in request.path:
            refuses(404, "NoSuchKey")(request)
        elif "private" in request.path:
            refuses(403, "AccessDenied")(request)
        elif "broken" in request.path:
            refuses(500, "InternalError")(request)
        else:
            request.send_file(data)

    data = tiny.read_bytes()
    with WebServer() as server:
        server.otherwise, server.fault = respond, None
        server.place = {"http": server.url, "s3": "s3://clips"}
        yield server


@pytest.fixture
def worker(root, host):
    def worker(roots=(), sources=None, **settings):
        store = {"endpoint": host.url, "access_key_id": "me", "secret_access_key": "hush"}
        sources = {"stores": {"s3": store}, **(sources or {})}
        return pipeline_for([root, *roots], ScriptedEngine(), sources=sources, **settings)

    return worker


def start(pipeline, place, name, count):
    """The tasks of so many jobs, each with its progress."""
    jobs = {Job(url=f"{place}/{name}{number}.mp4"): Progress() for number in range(count)}
    return {asyncio.create_task(pipeline.label(job, progress)): progress for job, progress in jobs.items()}


async def codes(tasks):
    async with asyncio.timeout(120):
        return Counter("result" if isinstance(o, Result) else o.error.code for o in await asyncio.gather(*tasks))


async def all_wait(tasks, name):
    await until(lambda: all(task.done() or progress.waiting_for == name for task, progress in tasks.items()))
    assert not any(task.done() for task in tasks)


async def put_back(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


@pytest.mark.parametrize("read_before", [True, False])
@pytest.mark.parametrize(
    ("kind", "status", "word"),
    [("s3", 429, ""), ("s3", 503, "SlowDown"), ("s3", 500, ""), ("s3", 403, "AccessDenied"),
     ("s3", 301, "PermanentRedirect"), ("s3", 400, "AuthorizationHeaderMalformed"), ("s3", 401, ""),
     ("s3", 404, "NoSuchBucket"), ("s3", 403, "SecurityTokenExpired"), ("http", 503, ""), ("http", 403, "")],
)  # fmt: skip
async def test_an_outage_costs_no_job_and_stops_no_other(worker, host, tiny, kind, status, word, read_before):
    place = host.place[kind]
    async with worker(backoff_seconds=0.05, source_attempts=2, max_unwitnessed_failures=5) as pipeline:
        if read_before:
            await codes(start(pipeline, place, "earlier", 1))
        host.fault = refuses(status, word)
        tasks = start(pipeline, place, "good", 8)
        await all_wait(tasks, place)
        assert isinstance(await pipeline.label(Job(url=str(tiny))), Result)
        load = pipeline.load()
        assert (load.waiting, load.stores_down, str(status) in load.outages[place]) == (8, kind == "s3", True)
        host.fault = None
        assert await codes(tasks) == {"result": 8}
        assert not pipeline.load().outages


async def test_jobs_pass_through_a_known_outage_without_a_request_and_it_outlasts_them(worker, host):
    host.fault = refuses(503)
    async with worker(backoff_seconds=60) as pipeline:
        await all_wait(first := start(pipeline, host.url, "first", 1), host.url)
        await all_wait(more := start(pipeline, host.url, "more", 500), host.url)
        await put_back(first | more)
        assert (len(host.requests), list(pipeline.load().outages)) == (1, [host.url])


@pytest.mark.parametrize("kind", ["s3", "http"])
@pytest.mark.parametrize(("name", "code"), [("broken", "source_unavailable"), ("private", "source_denied")])
async def test_a_run_of_bad_files_before_the_first_good_one_costs_only_itself(worker, host, kind, name, code):
    async with worker(source_attempts=2, max_unwitnessed_failures=5) as pipeline:
        await all_wait(bad := start(pipeline, host.place[kind], name, 20), host.place[kind])
        assert await codes(start(pipeline, host.place[kind], "good", 5)) == {"result": 5}
        assert await codes(bad) == {code: 20}


async def test_a_file_that_is_missing_from_a_folder_or_bucket_that_is_there_needs_no_witness(worker, host, root):
    async with worker(max_unwitnessed_failures=5) as pipeline:
        tasks = start(pipeline, root, "missing", 20) | start(pipeline, "s3://clips", "missing", 20)
        assert await codes(tasks) == {"source_not_found": 40}
        assert not any(progress.waiting_since for progress in tasks.values())


async def test_a_few_refusals_need_no_witness_and_many_wait_but_not_for_ever_for_a_host(worker, host):
    async with worker(max_unwitnessed_failures=5, give_up_seconds=1) as pipeline:
        assert await codes(few := start(pipeline, host.url, "private", 5)) == {"source_denied": 5}
        assert await codes(many := start(pipeline, host.url, "private-too", 5)) == {"source_denied": 5}
    assert [bool(progress.waiting_since) for progress in (few | many).values()] == [False] * 5 + [True] * 5


@pytest.mark.parametrize("wrong", ["root", "mount", "permission"])
async def test_a_wrong_set_up_is_never_given_up(worker, host, root, wrong):
    place, name = {
        "root": ("/elsewhere", "a first result"),
        "mount": (root / "other-disk", str(root)),
        "permission": ("s3://clips", "s3://clips"),
    }[wrong]
    async with worker(max_unwitnessed_failures=2, give_up_seconds=0, backoff_seconds=0.5) as pipeline:
        await all_wait(tasks := start(pipeline, place, "private", 8), name)
        await asyncio.sleep(0.6)  # for a round of trials
        await all_wait(tasks, name)
        await put_back(tasks)


@pytest.mark.parametrize("read_before", [True, False])
@pytest.mark.parametrize("kind", ["http", "s3"])
async def test_a_page_in_place_of_every_video_is_an_outage_and_in_place_of_one_is_not(
    worker, host, tiny, kind, read_before
):
    def page(request):
        request.answer(200, b"\n<!doctype html><p>Back soon", {"Content-Type": "text/html; charset=utf-8"})

    place, video = host.place[kind], tiny.read_bytes()
    async with worker(backoff_seconds=0.05, max_unwitnessed_failures=5) as pipeline:
        if read_before:
            await codes(start(pipeline, place, "earlier", 1))
        host.fault = page
        await all_wait(tasks := start(pipeline, place, "good", 8), place)
        assert "HTML page" in pipeline.load().outages[place]
        host.fault = lambda request: (
            page(request) if "page" in request.path else request.answer(200, video, {"Content-Type": "text/html"})
        )
        assert await codes(tasks | start(pipeline, place, "page", 2)) == {"result": 8, "video_unreadable": 2}


async def test_a_file_is_not_blamed_for_an_outage_that_ended_before_the_witness_was_read(worker, host):
    def once(request):
        host.fault = None
        request.answer(404)

    async with worker() as pipeline:
        await codes(start(pipeline, host.url, "earlier", 1))
        host.fault = once
        assert await codes(start(pipeline, host.url, "good", 1)) == {"result": 1}


@pytest.mark.parametrize("left_behind", [[], [".keep"]])
async def test_jobs_wait_for_a_mount_that_has_gone(worker, tiny, tmp_path, left_behind):
    (mount := tmp_path / "mount").mkdir()
    for name in ("earlier0", "good0", "good1"):
        shutil.copy(tiny, mount / f"{name}.mp4")
    async with worker([mount]) as pipeline:
        await codes(start(pipeline, mount, "earlier", 1))
        mount.rename(tmp_path / "volume")
        mount.mkdir()
        for name in left_behind:
            (mount / name).touch()
        await all_wait(tasks := start(pipeline, mount, "good", 3), str(mount))
        shutil.rmtree(mount)
        (tmp_path / "volume").rename(mount)
        assert await codes(tasks) == {"result": 2, "source_not_found": 1}


async def test_a_root_that_works_is_no_witness_for_a_bare_mount_point_in_it(worker, tiny, tmp_path):
    shutil.copy(tiny, tmp_path / "earlier0.mp4")
    (mount := tmp_path / "disk 2").mkdir()
    async with worker([tmp_path], max_unwitnessed_failures=2) as pipeline:
        await codes(start(pipeline, tmp_path, "earlier", 1))
        await all_wait(tasks := start(pipeline, mount / "day", "good", 5), str(mount))
        assert await codes(start(pipeline, tmp_path, "earlier", 1)) == {"result": 1}
        (volume := tmp_path / "volume" / "day").mkdir(parents=True)
        for number in range(5):
            shutil.copy(tiny, volume / f"good{number}.mp4")
        volume.parent.rename(mount)
        assert await codes(tasks) == {"result": 5}


async def test_a_root_that_works_is_no_witness_for_a_mount_in_it_that_fails(worker, tiny, tmp_path, monkeypatch):
    (mount := tmp_path / "disk 2").mkdir()
    for folder in (tmp_path, mount):
        shutil.copy(tiny, folder / "good0.mp4")
    (table := tmp_path / "mounts").write_text(f"host:/export {tmp_path}/disk\\0402 nfs rw 0 0\n")
    monkeypatch.setattr(local, "_MOUNTS", table)
    async with worker([tmp_path]) as pipeline:
        assert await codes(start(pipeline, mount, "good", 1) | start(pipeline, tmp_path, "good", 1)) == {"result": 2}
        mount.rename(tmp_path / "away")
        await all_wait(tasks := start(pipeline, mount, "good", 1), str(mount))
        (tmp_path / "away").rename(mount)
        assert await codes(tasks) == {"result": 1}


async def test_a_missing_file_fails_in_the_end_although_the_witnesses_were_deleted(worker, host):
    async with worker(give_up_seconds=0.2) as pipeline:
        await codes(start(pipeline, "s3://clips", "earlier", 1))
        host.fault = refuses(404, "NoSuchKey")
        assert await codes(start(pipeline, "s3://clips", "missing", 1)) == {"source_not_found": 1}


async def test_a_lone_job_waits_for_an_empty_mount_point(worker, tmp_path):
    async with worker([tmp_path]) as pipeline:
        await all_wait(tasks := start(pipeline, tmp_path, "good", 1), str(tmp_path))
        assert "is empty" in pipeline.load().outages[str(tmp_path)]
        await put_back(tasks)


async def test_a_worker_without_a_result_stops_failing_jobs_and_says_why(worker, tiny):
    async with worker() as pipeline:
        tasks = start(pipeline, "/elsewhere", "clip", 50)
        await all_wait(tasks, "a first result")
        [reason] = pipeline.load().outages.values()
        assert "sources.local_roots" in reason and "MAX_UNWITNESSED_FAILURES" in reason
        await pipeline.label(Job(url=str(tiny)))
        assert (await codes(tasks), pipeline.load().outages) == ({"source_forbidden": 50}, {})


async def test_jobs_that_waited_for_a_first_result_are_tried_again(worker, host, tiny, monkeypatch):
    def resolve(name, *rest, **named):
        if offline:
            raise socket.gaierror(socket.EAI_NONAME, "no")
        return real("127.0.0.1", *rest, **named)

    real, offline = socket.getaddrinfo, True
    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    async with worker(networks=["127.0.0.1/32"], max_unwitnessed_failures=2, source_attempts=2) as pipeline:
        tasks = {}
        for number in range(6):
            tasks |= start(pipeline, f"http://host{number}.test:{host.server_port}", "good", 1)
        await until(lambda: "a first result" in pipeline.load().outages)
        offline = False
        assert await codes(tasks) == {"result": 6}


async def test_jobs_wait_for_a_mount_that_hangs(worker, tiny, root, monkeypatch):
    async def hanging(real, *arguments):
        await mounted.wait()
        return await real(*arguments)

    mounted = asyncio.Event()
    monkeypatch.setattr(source_health, "_SUSPECT_SECONDS", 0.1)
    async with worker(sources={"timeout_seconds": 0.2}) as pipeline:
        for name in ("peek", "decode"):
            monkeypatch.setattr(pipeline._pool, name, partial(hanging, getattr(pipeline._pool, name)))
        tasks = {asyncio.create_task(pipeline.label(Job(url=str(tiny)), progress := Progress())): progress}
        await all_wait(tasks, str(root))
        assert "has not answered" in pipeline.load().outages[str(root)]
        mounted.set()
        assert await codes(tasks) == {"result": 1}


async def test_a_scratch_disk_that_fails_is_not_blamed_on_the_host(worker, host, tiny, tmp_path, monkeypatch):
    data = tiny.read_bytes() + (300_000).to_bytes(4) + b"free" + bytes(299_992)
    host.file("/large0.mp4", data, ranges=False)
    async with worker(sources={"short_file_bytes": 0}) as pipeline:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        usage = shutil.disk_usage(tmp_path)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
        await all_wait(tasks := start(pipeline, host.url, "large", 1), "the scratch disk")
        assert await codes(start(pipeline, host.url, "small", 2)) == {"result": 2}
        assert "No space left" in pipeline.load().outages["the scratch disk"]
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
        assert await codes(tasks) == {"result": 1}
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000, total=2000))
        host.file("/larger0.mp4", data, ranges=False)
        assert await codes(start(pipeline, host.url, "larger", 1)) == {"video_too_large": 1}


@pytest.mark.parametrize("patience", [{"give_up_seconds": 0.2}, {"read_anything": True}])
async def test_a_host_is_given_up_with_each_job_tried_and_is_used_again_when_it_returns(worker, host, patience):
    host.fault = refuses(503)
    async with worker(**patience) as pipeline:
        assert await codes(start(pipeline, host.url, "a", 25)) == {"source_unavailable": 25}
        assert len({path for path, _ in host.requests}) == 25
        assert not pipeline.load().outages
        host.fault = None
        assert await codes(start(pipeline, host.url, "a", 3)) == {"result": 3}


async def test_the_time_waited_on_another_worker_counts_for_a_host_but_never_for_a_store(worker, host):
    host.fault = refuses(503)
    async with worker() as pipeline:
        on_store, on_host = (
            asyncio.create_task(pipeline.label(Job(url=f"{place}/a.mp4"), Progress(waiting_since=time.time() - 86400)))
            for place in ("s3://clips", host.url)
        )
        assert "given up" in (await on_host).error.message
        host.fault = None
        assert isinstance(await on_store, Result)


async def test_a_name_that_does_not_exist_is_given_up_soon_but_not_one_that_cannot_be_looked_up(worker, monkeypatch):
    def resolve(name, *_, **__):
        raise socket.gaierror(socket.EAI_NONAME if name == "gone.test" else socket.EAI_AGAIN, "no")

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    async with worker() as pipeline:
        waiting = start(pipeline, "http://later.test", "a", 1)
        assert await codes(start(pipeline, "http://gone.test", "a", 3)) == {"source_unavailable": 3}
        await all_wait(waiting, "http://later.test")
        await put_back(waiting)


@pytest.mark.parametrize("kind", ["http", "s3"])
async def test_retry_after_is_honoured(worker, host, kind):
    times = []

    def throttle(request):
        times.append(time.monotonic())
        host.fault = None
        refuses(429, headers={"Retry-After": 1})(request)

    host.fault = throttle
    async with worker() as pipeline:
        assert await codes(start(pipeline, host.place[kind], "good", 1)) == {"result": 1}
    assert time.monotonic() - times[0] >= 1


async def test_a_store_that_serves_only_two_at_once_costs_no_job(worker, host, tiny):
    room = threading.Semaphore(2)

    def two_at_once(request):
        if not room.acquire(blocking=False):
            return refuses(503, "SlowDown")(request)
        time.sleep(0.005)
        room.release()
        return request.send_file(Path(tiny).read_bytes())

    host.fault = two_at_once
    async with worker(source_attempts=1) as pipeline:
        assert await codes(start(pipeline, "s3://clips", "good", 60)) == {"result": 60}


async def test_a_throttled_file_is_named_and_leaves_its_host_one_job_at_a_time(worker, host):
    host.route("/hot0.mp4", refuses(429))
    async with worker() as pipeline:
        await codes(start(pipeline, host.url, "earlier", 1))
        hot = start(pipeline, host.url, "hot", 1)
        await until(lambda: len(host.requests) > 12 and "429" in pipeline.load().outages.get(host.url, ""))
        await put_back(hot)
        released = threading.Event()
        host.fault = lambda request: released.wait()
        tasks = start(pipeline, host.url, "good", 10)
        await until(lambda: any("good" in path for path, _ in host.requests))
        await asyncio.sleep(0.2)
        asked = sum("good" in path for path, _ in host.requests)
        released.set()
        assert asked == 1
        await put_back(tasks)


async def test_jobs_that_hang_on_a_stalled_host_give_up_their_slots_and_then_wait(worker, host, monkeypatch):
    monkeypatch.setattr(source_health, "_QUIET_SECONDS", 0.1)
    released = threading.Event()
    host.fault = lambda request: released.wait() and refuses(503)(request)
    async with worker(sources={"timeout_seconds": 1.5}) as pipeline:
        tasks = start(pipeline, host.url, "good", 30)
        await until(lambda: pipeline.load().waiting == 30)
        await all_wait(tasks, host.url)
        host.fault = None
        released.set()
        assert await codes(tasks) == {"result": 30}
