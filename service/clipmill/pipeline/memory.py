"""Bound the bytes of decoded frames."""

import asyncio


class FrameMemory:
    """Grants bytes in order of arrival. A request above the limit is granted when nothing else is held."""

    def __init__(self, limit: int) -> None:
        self.used = 0
        self._limit = limit
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    async def take(self, size: int) -> None:
        async with self._turn:
            while self.used and self.used + size > self._limit:
                self._freed.clear()
                await self._freed.wait()
            self.used += size

    def give_back(self, size: int) -> None:
        self.used -= size
        self._freed.set()
