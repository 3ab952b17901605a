"""Decode again some of the very frames that the model saw, and make them small."""

import asyncio
import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from PIL import Image

from clipmill.clip import Clip, FramePlan, Span, SpanInfo
from clipmill.errors import Code, JobError, StoreDown
from clipmill.schema.result import Frames, Result
from clipmill.settings import Settings
from clipmill.storage.source import origin
from clipmill.video import DecoderPool

SHOWN = 6
_LONGER_SIDE = 400
_MOST_AT_ONCE = 64
_FAILURES_TO_STOP = 3


class Thumbnail(NamedTuple):
    frame: int
    seconds: float
    data_url: str


Strip = list[Thumbnail] | str
"""A result's thumbnails, or why it has none."""


@dataclass(frozen=True)
class _Take:
    """A Planner."""

    count: int
    width: int
    height: int

    def __call__(self, span: SpanInfo) -> FramePlan:
        return FramePlan(self.count, self.width, self.height)


def size_of(frames: Frames) -> tuple[int, int]:
    """In the proportions that the model saw."""
    scale = min(1, _LONGER_SIDE / max(frames.width, frames.height, 1))
    return max(2, round(frames.width * scale)), max(2, round(frames.height * scale))


async def strips_for(results: Sequence[Result], settings: Settings, *, from_file: bool) -> list[Strip]:
    """Only what `label` wrote may name any file or address. What has been through Kafka keeps to a worker's rules."""
    strips: dict[int, Strip] = {}
    for trusted in (False, True):
        own = {n: result for n, result in enumerate(results) if trusted == (from_file and not result.details.source)}
        if own:
            async with DecoderPool(settings.sources, settings.decode, read_anything=trusted) as pool:
                maker = _StripMaker(pool)
                strips |= zip(own, await asyncio.gather(*map(maker.strip, own.values())), strict=True)
    return [strips[number] for number in range(len(results))]


class _StripMaker:
    def __init__(self, pool: DecoderPool) -> None:
        self._pool = pool
        self._turn = asyncio.Semaphore(pool.processes)
        # Otherwise a host that is down would cost a time-out for each of hundreds of clips.
        self._failures = defaultdict[str, list[str]](list)  # by host or folder, since it last answered

    async def strip(self, result: Result) -> Strip:
        failures = self._failures[origin(result.url) or result.url.rpartition("/")[0]]
        async with self._turn:
            if len(failures) >= _FAILURES_TO_STOP:
                return f"not tried, since {len(failures)} clips of this host failed. The latest: {failures[-1]}"
            try:
                strip = await self._thumbnails(result)
            except (JobError, StoreDown) as error:  # a report does not wait for a store, as jobs do
                strip = str(error)
                if isinstance(error, StoreDown) or error.code == Code.SOURCE_UNAVAILABLE:
                    failures.append(strip)
                    return strip
            failures.clear()
            return strip

    async def _thumbnails(self, result: Result) -> Strip:
        frames = result.details.frames
        seen = list(zip(frames.indices, frames.seconds, strict=False))
        if not seen or not all(0 <= result.start_frame <= index <= result.end_frame for index, _ in seen):
            return "the result names no frames within its range"
        wanted = dict(seen[round(step * (len(seen) - 1) / (SHOWN - 1))] for step in range(SHOWN))
        pictures: dict[int, str] = {}

        async def fetch(first: int, last: int, count: int) -> None:
            clip = await self._pool.decode(result.url, Span(first, last), _Take(count, *size_of(frames)), batch=0)
            assert isinstance(clip, Clip)
            pictures.update(await asyncio.to_thread(_data_urls, clip, wanted))

        # The same range and count nearly always choose the same frames, in one pass. The rest are fetched by number.
        if len(seen) <= _MOST_AT_ONCE and not result.details.windows:
            await fetch(result.start_frame, result.end_frame, len(seen))
        for index in wanted:
            if index not in pictures:
                await fetch(index, index, 1)
        thumbnails = [Thumbnail(index, time, pictures[index]) for index, time in wanted.items() if index in pictures]
        return thumbnails or "the video no longer has these frames"


def _data_urls(clip: Clip, wanted: dict[int, float]) -> dict[int, str]:
    urls = {}
    for index, pixels in zip(clip.indices, clip.pixels, strict=True):
        if index in wanted:
            Image.fromarray(pixels).save(packed := io.BytesIO(), "WEBP", quality=60, method=2)
            urls[index] = "data:image/webp;base64," + base64.b64encode(packed.getvalue()).decode()
    return urls
