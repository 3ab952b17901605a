"""Gather jobs into micro-batches, so that clips of one video reach the decoders side by side."""

import asyncio
import itertools

from clipmill.schema.job import Job


class Batcher:
    """A batch is only a number and an order of release. No job waits for another after that."""

    def __init__(self, size: int, wait_seconds: float) -> None:
        self._size = size
        self._wait_seconds = wait_seconds
        self._numbers = itertools.count()
        self._gathered: list[tuple[Job, asyncio.Future[int]]] = []
        self._timer: asyncio.TimerHandle | None = None

    async def join(self, job: Job) -> int:
        """Wait until the batch is full or old enough, and return its number."""
        loop = asyncio.get_running_loop()
        released: asyncio.Future[int] = loop.create_future()
        self._gathered.append((job, released))
        if len(self._gathered) == 1:
            self._timer = loop.call_later(self._wait_seconds, lambda: self._wake(self._close()))
        if len(self._gathered) == self._size:
            # Not at once, or this job would run ahead of its place in the order.
            loop.call_soon(self._wake, self._close())
        return await released

    def _close(self) -> list[tuple[Job, asyncio.Future[int]]]:
        if self._timer is not None:
            self._timer.cancel()
        batch, self._gathered = self._gathered, []
        return batch

    def _wake(self, batch: list[tuple[Job, asyncio.Future[int]]]) -> None:
        number = next(self._numbers)
        videos = {url: place for place, url in enumerate(dict.fromkeys(job.url for job, _ in batch))}
        batch.sort(key=lambda entry: (videos[entry[0].url], entry[0].start_frame or 0, entry[0].start_seconds or 0))
        for _, released in batch:
            if not released.cancelled():
                released.set_result(number)
