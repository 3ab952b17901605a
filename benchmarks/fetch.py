"""What the network costs: the pipeline with two decoders and an engine that answers at once, against slow servers.

    python -m benchmarks.fetch [--seconds 8]

The server is a process on loopback that waits before each answer. The S3 client signs its requests to it as usual.
"""

import argparse
import asyncio
import itertools
import multiprocessing
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from clipmill import Job, Result
from clipmill.pipeline import Pipeline
from clipmill.settings import Settings
from tests.support.decoding import ffmpeg
from tests.support.scripted import ScriptedEngine
from tests.support.videos import write_video
from tests.support.web import WebServer

_WARM_UP_SECONDS = 2


class _Everywhere(dict):
    """Routes that give one answer at any path."""

    def get(self, path, default=None):
        return self["*"]


@contextmanager
def serving(path, latency=0.0, ranges=True):
    """Yields the server's URL, and a count of the bytes that it has sent."""
    data, processes = path.read_bytes(), multiprocessing.get_context("fork")
    sent, server = processes.Value("q"), WebServer()

    def respond(request):
        time.sleep(latency)
        request.send_file(data, ranges)
        sent.value = server.bytes_sent

    server.routes = _Everywhere({"*": respond})
    process = processes.Process(target=server.serve_forever, daemon=True)
    process.start()
    try:
        yield server.url, sent
    finally:
        process.kill()
        server.server_close()


def pipeline_for(endpoint):
    store = {"endpoint": endpoint, "access_key_id": "any", "secret_access_key": "any"}
    settings = Settings(
        recipe="economy", sources={"stores": {"s3": store}}, decode={"processes": 2}, pipeline={"canary": False}
    )
    return Pipeline(settings, engine=ScriptedEngine(capacity=128), read_anything=True)


async def label(pipeline, url, **span):
    outcome = await pipeline.label(Job(url=url, **span))
    assert isinstance(outcome, Result), outcome


async def rate(path, latency, seconds):
    """Jobs a second, each for an object of its own, with as many in flight as a worker would have."""
    numbers, done = itertools.count(), []

    async def keep_labelling():
        while True:
            await label(pipeline, f"s3://clips/{next(numbers)}.mp4")
            done.append(time.monotonic())

    with serving(path, latency) as (url, _):
        async with pipeline_for(url) as pipeline:
            began = time.monotonic() + _WARM_UP_SECONDS
            jobs = asyncio.gather(*(keep_labelling() for _ in range(pipeline.max_jobs)))
            if (await asyncio.wait([jobs], timeout=_WARM_UP_SECONDS + seconds))[0]:
                jobs.result()
            jobs.cancel()
            await asyncio.gather(jobs, return_exceptions=True)
    return sum(began <= moment < began + seconds for moment in done) / seconds


async def local_behind_slow(path):
    with serving(path, latency=3) as (url, _):
        async with pipeline_for(url) as pipeline:
            began = time.monotonic()
            slow = [asyncio.create_task(label(pipeline, f"{url}/{number}.mp4")) for number in range(10)]
            await asyncio.create_task(label(pipeline, str(path)))
            seconds = time.monotonic() - began
            await asyncio.gather(*slow)
    return seconds


async def bytes_fetched(path, starts, seconds, ranges):
    with serving(path, ranges=ranges) as (url, sent):
        async with pipeline_for(url) as pipeline:
            spans = [{"start_seconds": start, "end_seconds": start + seconds} for start in starts]
            await asyncio.gather(*(label(pipeline, f"{url}/a.mp4", **span) for span in spans))
        return sent.value


def at_6_megabits(path, seconds, size):
    constant_rate = ["-b:v", "6M", "-minrate", "6M", "-maxrate", "6M", "-bufsize", "200k", "-nal-hrd", "cbr"]
    source = ["-f", "lavfi", "-i", f"testsrc2=size={size}:rate=30:duration={seconds}"]
    ffmpeg(*source, "-preset", "ultrafast", "-g", 60, *constant_rate, path.with_suffix(".ts"))
    ffmpeg("-i", path.with_suffix(".ts"), "-c", "copy", path)
    return path


async def measure(folder, seconds):
    tiny = write_video(folder / "tiny.mp4")
    short, long = at_6_megabits(folder / "short.mp4", 11, "640x360"), at_6_megabits(folder / "long.mp4", 120, "64x64")
    print("| Tried | Measured |\n| --- | --- |")
    for name, path, latency in [("Tiny clips", tiny, 0.2), ("8 MB clips", short, 0.08)]:
        near, far = await rate(path, 0, seconds), await rate(path, latency, seconds)
        tried = f"{name} from S3 at {1000 * latency:.0f} ms a request"
        print(f"| {tried} | {far:.0f} a second, {far / near:.0%} of the rate without latency |", flush=True)
    print(f"| One local job behind ten on a host with 3 s of latency | {await local_behind_slow(tiny):.1f} s |")
    downloads = await bytes_fetched(long, range(110), 1, ranges=False) / long.stat().st_size
    print(f"| 110 clips of a 90 MB file, on a server without ranges | {downloads:.0f} whole download |")
    late = await bytes_fetched(long, [100], 10, ranges=True)
    print(f"| A late clip of that file, whose own bytes are 7.5 MB | {late / 1e6:.1f} MB fetched |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=8, help="how long each rate is measured")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder), parser.parse_args().seconds))


if __name__ == "__main__":
    main()
