"""The designs that are compared. Each is a coroutine that labels clips for ever and counts them on a meter."""

import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean

from loky import ProcessPoolExecutor
from PIL import Image

from benchmarks.throughput.footage import Corpus
from benchmarks.throughput.meter import Meter
from benchmarks.throughput.rig import Rig
from clipmill.campaign.label import label_stream
from clipmill.clip import Span
from clipmill.concurrency import gather
from clipmill.pipeline import Pipeline, planner_for
from clipmill.recipes import Recipe
from clipmill.schema.failure import Failure
from clipmill.schema.job import Job
from clipmill.settings import Settings
from clipmill.video import DecoderPool


@dataclass(frozen=True)
class Trial:
    rig: Rig
    settings: Settings
    recipe: Recipe
    corpus: Corpus
    meter: Meter
    share_in_flight: float = 1

    async def samples(self, count):
        """The first clips, as clipmill decodes them. The other designs copy their counts and sizes of frames."""
        decode = self.settings.decode.model_copy(update={"processes": count, "nvdec_processes": 0})
        planner = planner_for(self.recipe, self.rig.model)
        async with DecoderPool(self.settings.sources, decode, read_anything=True) as pool:
            return await gather(
                pool.decode(cut.url, Span(cut.start_frame, cut.end_frame), planner)
                for cut in islice(self.corpus.cuts, count)
            )

    async def keep_in_flight(self, count, sample, render, *, admitted=False):
        async def lane():
            while True:
                began = time.monotonic()
                usage = await self.rig.ask_rendered(await render(), sample, self.recipe, admitted=admitted)
                self.meter.count([{**usage, "total": time.monotonic() - began}])

        async with asyncio.TaskGroup() as lanes:
            for _ in range(count):
                lanes.create_task(lane())
                await asyncio.sleep(0.02)  # or vLLM's own loader would finish its clips in waves


async def ceiling(trial):
    """The same engine and requests, with no decoding or rendering to wait for."""
    samples = await trial.samples(trial.corpus.kinds)
    heads = await gather(map(trial.rig.resident.renderer.render, samples))
    in_turn = cycle(heads)

    async def rendered():
        return next(in_turn)

    fitting = trial.rig.resident.kv_tokens / fmean(len(head["prompt_token_ids"]) for head in heads)
    count = max(1, int(trial.share_in_flight * min(trial.rig.capacity, fitting)))
    await trial.keep_in_flight(count, samples[0], rendered, admitted=True)


async def clipmill(trial):
    """The worker's pipeline, without Kafka."""

    async def jobs():
        for cut in trial.corpus.cuts:
            yield Job(url=cut.url, start_frame=cut.start_frame, end_frame=cut.end_frame)

    def count(outcome):
        if isinstance(outcome, Failure):
            raise RuntimeError(outcome.to_json().decode())
        outcome.to_json()
        details = outcome.details
        trial.meter.count([{**details.usage, **details.timings, "nvdec_share": "nvdec" in details.timings}])

    async with Pipeline(trial.settings, engine=trial.rig, read_anything=True) as pipeline:
        await label_stream(pipeline, jobs(), count)


async def vllm_loader(trial, backend="opencv"):
    """vLLM's own video loader in its server's 8 threads, and its processor's resizing. It takes no range."""
    from vllm.multimodal.media import ImageMediaIO, VideoMediaIO

    [sample] = await trial.samples(1)
    count, height, width, _ = sample.pixels.shape
    loader = VideoMediaIO(ImageMediaIO(), num_frames=count, backend=backend)
    # The processor rounds each side down to whole patches.
    size = {"shortest_edge": 4096, "longest_edge": count * (height + 16) * (width + 16)}

    async def render():
        loop = asyncio.get_running_loop()
        frames, metadata = await loop.run_in_executor(threads, loader.load_file, Path(next(trial.corpus.cuts).url))
        return await trial.rig.render_by_vllm(frames, metadata, size=size)

    threads = ThreadPoolExecutor(8)
    try:
        await trial.keep_in_flight(64, sample, render)
    finally:
        await asyncio.to_thread(threads.shutdown, cancel_futures=True)


async def vllm_pyav(trial):
    """The same with its other decoder, which seeks to each frame."""
    await vllm_loader(trial, "pyav")


async def batch_script(trial):
    """Batches of 32: decoded by 20 processes, prepared one request at a time, then generated while the next loads."""
    import torch
    from qwen_vl_utils import process_vision_info

    from benchmarks.script_loader import load_clip

    [sample] = await trial.samples(1)
    _, height, width, _ = sample.pixels.shape
    batches = asyncio.Queue(1)

    def prepare(images):
        torch.set_num_threads(os.cpu_count())  # as in a process of its own
        video = {"type": "video", "video": images, "resized_height": height, "resized_width": width}
        for _ in trial.recipe.tasks:
            _, videos = process_vision_info([{"content": [video]}], return_video_metadata=True, image_patch_size=16)
        return videos[0]

    async def load():
        # A batch to start on, so that the engine works beside the first real one as it does beside every other.
        await batches.put((time.monotonic(), [first] * 32))
        while True:
            began = time.monotonic()
            cuts = [(cut.url, cut.start_frame, cut.end_frame) for cut in islice(trial.corpus.cuts, 32)]
            clips = await asyncio.gather(*(asyncio.wrap_future(pool.submit(load_clip, *cut)) for cut in cuts))
            await batches.put((began, [await asyncio.to_thread(prepare, images) for images in clips]))

    async def generate():
        while True:
            began, videos = await batches.get()
            heads = [await trial.rig.render_by_vllm(*video, do_resize=False) for video in videos]
            usages = await gather(trial.rig.ask_rendered(head, sample, trial.recipe, admitted=False) for head in heads)
            trial.meter.count([{**usage, "total": time.monotonic() - began} for usage in usages])

    first = prepare(list(map(Image.fromarray, sample.pixels)))
    # The standard library's pools hang, or wait for a minute, if they are ended while their processes work.
    pool = ProcessPoolExecutor(20)
    try:
        async with asyncio.TaskGroup() as stages:
            stages.create_task(load())
            stages.create_task(generate())
    finally:
        await asyncio.to_thread(pool.shutdown, kill_workers=True)


DESIGNS = {
    design.__name__.replace("_", "-"): design for design in (ceiling, clipmill, vllm_loader, vllm_pyav, batch_script)
}
