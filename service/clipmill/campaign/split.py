"""Split a list of videos on every core of this machine."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from functools import partial

from clipmill.campaign.split_sheet import ShotSheet
from clipmill.clip import Span
from clipmill.concurrency import gather
from clipmill.errors import JobError
from clipmill.pipeline.loader import FrameLoader
from clipmill.pipeline.progress import Progress
from clipmill.progress import warn
from clipmill.redact import redact_url
from clipmill.schema.job import Job
from clipmill.settings import Settings
from clipmill.video import DecoderPool
from clipmill.video.pool.cores import granted_cores
from clipmill.video.shots.found import Found, Scan, find_shots
from clipmill.video.shots.work import divide, scan_span

# Videos are reported in their order, so the short ones behind a long one must have room to finish.
_AHEAD_PER_PROCESS = 64


async def split_all(
    jobs: Iterable[Job],
    count: int,
    settings: Settings,
    emit: Callable[[Job, Found | JobError], None],
    advance: Callable[[float], object],
    sheet: ShotSheet | None = None,
) -> None:
    """Emit each of the `count` videos' shots or its error, in order. `advance` gets the seconds newly scanned."""
    processes = settings.decode.processes or granted_cores()
    decode = settings.decode.model_copy(update={"processes": processes, "nvdec_processes": 0})
    turns = asyncio.Semaphore(2 * processes)
    started: deque[tuple[Job, asyncio.Task[Found | JobError]]] = deque()

    async def scan(url: str, span: Span) -> Scan:
        done = 0.0

        def on_progress(seconds: float) -> None:
            nonlocal done
            advance(seconds - done)
            done = seconds

        scanned = await loader.run(
            url, partial(scan_span, span), Progress(), whole=span == Span(), on_progress=on_progress
        )
        on_progress(scanned.timeline.duration)
        return scanned

    async def split(job: Job, in_parts: bool) -> Found | JobError:
        spans = [Span.of(job)]
        try:
            async with turns:
                if in_parts:
                    spans = await loader.run(job.url, partial(divide, spans[0], processes), Progress(), whole=False)
                return find_shots(await gather(scan(job.url, span) for span in spans), settings.split)
        except JobError as error:
            return error

    async def finish_oldest() -> None:
        job, task = started[0]
        emit(job, found := await task)
        started.popleft()
        if sheet and isinstance(found, Found):
            try:
                await sheet.add(loader, job, found)
            except JobError as error:
                warn(f"{redact_url(job.url)} is not on the sheet: {error}")

    async with AsyncExitStack() as stack:
        pool = await stack.enter_async_context(DecoderPool(settings.sources, decode, read_anything=True))
        loader = FrameLoader(pool, settings)
        stack.push_async_callback(loader.close)
        stack.callback(lambda: [task.cancel() for _, task in started])
        for number, job in enumerate(jobs):
            # Parts cost a little more than the whole, so only the last videos, which would leave cores idle, have them.
            started.append((job, asyncio.create_task(split(job, processes > 1 and count - number <= 2 * processes))))
            if len(started) > _AHEAD_PER_PROCESS * processes:
                await finish_oldest()
        while started:
            await finish_oldest()
    if sheet:
        sheet.save_page()
