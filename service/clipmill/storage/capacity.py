"""Bound how much of something is held at once: bytes, or requests."""

import asyncio


class Capacity:
    """Grants amounts in order of arrival. One above the limit is granted when nothing else is held."""

    def __init__(self, limit: int) -> None:
        self.used = 0
        self.limit = limit
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    def would_wait(self, amount: int) -> bool:
        return self._turn.locked() or not self._fits(amount)

    async def take(self, amount: int) -> None:
        async with self._turn:
            while not self._fits(amount):
                self._freed.clear()
                await self._freed.wait()
            self.used += amount

    def give_back(self, amount: int) -> None:
        self.used -= amount
        self._freed.set()

    def _fits(self, amount: int) -> bool:
        return not self.used or self.used + amount <= self.limit
