"""How long a few of a manifest's videos are, where that can be learnt without asking a web server."""

import asyncio
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

from clipmill.errors import ClipmillError, JobError
from clipmill.manifests.locations import SCHEME
from clipmill.settings.sources import DecodeSettings, SourceSettings

if TYPE_CHECKING:
    from clipmill.video.video import Video

_SECONDS = 30


class Length(NamedTuple):
    seconds: float
    fps: float


def is_at_hand(url: str, sources: SourceSettings) -> bool:
    if url.startswith("file:") or not SCHEME.match(url):
        return url.startswith("file:") or os.path.isfile(url)  # noqa: PTH113
    return bool(sources.stores) and not url.lower().startswith(("http:", "https:"))


def lengths(urls: Sequence[str], sources: SourceSettings) -> dict[str, Length]:
    """Of those that can be read."""
    if not urls:
        return {}
    with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop.
        return thread.submit(lambda: asyncio.run(_lengths(urls, sources))).result()


async def _lengths(urls: Sequence[str], sources: SourceSettings) -> dict[str, Length]:
    from clipmill.video import DecoderPool  # Slow to import, and most manifests raise no doubt.

    found = {}
    async with DecoderPool(sources, DecodeSettings(processes=1, nvdec_processes=0), read_anything=True) as pool:
        for url in urls:
            try:
                found[url], _ = await asyncio.wait_for(pool.run(url, _length), _SECONDS)
            except JobError:
                continue
            except (ClipmillError, TimeoutError):
                break
    return found


def _length(video: "Video") -> Length:
    container = video.container
    rate = container.stream.average_rate or 1 / (container.frame_ticks * container.tick)
    return Length((container.input.duration or 0) / 1e6, float(rate))
