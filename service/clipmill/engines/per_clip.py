"""Work on a clip's frames that all of its requests share."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Generic, TypeVar

from clipmill.clip import Clip

T = TypeVar("T")


@dataclass
class _Shared(Generic[T]):
    future: asyncio.Future[T]
    waiters: int = 0


class PerClip(Generic[T]):
    """Runs `work` in a thread, once for all who ask about a clip at the same time. It keeps nothing afterwards."""

    def __init__(self, work: Callable[[Clip], T], threads: Executor | None = None) -> None:
        self._work = work
        self._threads = threads
        self._running: dict[str, _Shared[T]] = {}

    async def of(self, clip: Clip) -> T:
        if (shared := self._running.get(clip.key)) is None:
            future = asyncio.get_running_loop().run_in_executor(self._threads, self._work, clip)
            shared = self._running[clip.key] = _Shared(future)
        shared.waiters += 1
        try:
            return await asyncio.shield(shared.future)
        finally:
            shared.waiters -= 1
            if not shared.waiters:
                del self._running[clip.key]
                shared.future.cancel()
