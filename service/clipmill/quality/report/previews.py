"""Make the previews of a page's clips, within its budget and the rules on sources."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from clipmill.errors import Code, JobError, StoreDown
from clipmill.progress import meter
from clipmill.quality.report.preview import Preview, preview
from clipmill.schema.result import Result
from clipmill.settings import Settings
from clipmill.storage.source import origin
from clipmill.video import DecoderPool

_MOST_BYTES_A_CLIP = 1_000_000
_FAILURES_TO_STOP = 3


async def previews_for(
    results: Sequence[Result], settings: Settings, most_bytes: int, *, from_file: bool
) -> list[Preview | str]:
    """A text says why a clip has none. Each clip gets a share of the bytes, and a longer one a little more.

    Only what `label` wrote may name any file or address. What has been through Kafka keeps to a worker's rules.
    """
    weights = [60 + min(max(result.end_frame - result.start_frame, 0), 300) for result in results]
    unit = most_bytes / sum(weights)
    made: dict[int, Preview | str] = {}
    # Otherwise a host that is down would cost a time-out for each of hundreds of clips.
    failed = defaultdict[str, list[str]](list)  # by host or folder, since it last answered

    async def make(pool: DecoderPool, result: Result, share: int) -> Preview | str:
        failures = failed[origin(result.url) or result.url.rpartition("/")[0]]
        if len(failures) >= _FAILURES_TO_STOP:
            return f"not tried, since {len(failures)} clips of this host failed. The latest: {failures[-1]}"
        if not 0 <= result.start_frame <= result.end_frame:
            return "the result has no range of frames"
        try:
            found, _ = await pool.run(result.url, partial(preview, result, share), batch=0)
        except (JobError, StoreDown) as error:  # a report does not wait for a store, as jobs do
            found = str(error)
            if isinstance(error, StoreDown) or error.code == Code.SOURCE_UNAVAILABLE:
                failures.append(found)
                return found
        failures.clear()
        return found

    async def work(pool: DecoderPool, waiting: list[int]) -> None:
        while waiting:
            number = waiting.pop(0)
            made[number] = await make(pool, results[number], min(int(unit * weights[number]), _MOST_BYTES_A_CLIP))
            progress.update(1)

    with meter("encoding previews", len(results)) as progress:
        for trusted in (False, True):
            if own := [n for n, result in enumerate(results) if trusted == (from_file and not result.details.source)]:
                async with DecoderPool(settings.sources, settings.decode, read_anything=trusted) as pool:
                    await asyncio.gather(*(work(pool, own) for _ in range(pool.processes)))
    return [made[number] for number in range(len(results))]
