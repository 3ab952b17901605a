"""Let a clip into vLLM only when its caches have room, so that the clip is encoded and prefilled once."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

# vLLM reuses the blocks that were freed first. While it works through these, a finished answer's claims arrive.
_SPARE_TOKENS = 12288


class TokenPool:
    """A semaphore that counts tokens. Waiters go in turn, and one that is larger than the pool goes alone."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    async def acquire(self, tokens: int) -> None:
        async with self._turn:
            while self.used and self.used + tokens > self.size:
                self._freed.clear()
                await self._freed.wait()
            self.used += tokens

    def release(self, tokens: int) -> None:
        self.used -= tokens
        self._freed.set()

    @contextmanager
    def charge(self, tokens: int) -> Iterator[None]:
        """Count tokens without waiting for room, for a request about a clip that is already in."""
        self.used += tokens
        try:
            yield
        finally:
            self.release(tokens)


class Rank:
    """The caches of one data-parallel copy of the model."""

    def __init__(self, number: int, kv_tokens: int, encoder_tokens: int) -> None:
        self.number = number
        self.kv_cache = TokenPool(kv_tokens - min(_SPARE_TOKENS, kv_tokens // 10))
        self.load = 0  # the tokens of its clips, also of those that wait
        self._encoder_cache = TokenPool(encoder_tokens)

    @asynccontextmanager
    async def admit(self, tokens: int) -> AsyncIterator[Callable[[], None]]:
        """Yields what to call once the frames are prefilled, and no longer need the encoder's cache.

        When that cache is full, vLLM starts each of a clip's requests on the few tokens before the video. It looks at
        the prefix cache only when it starts a request, so each of them then prefills the whole video.
        """
        encoding = 0

        def prefilled() -> None:
            nonlocal encoding
            self._encoder_cache.release(encoding)
            encoding = 0

        self.load += tokens
        try:
            await self.kv_cache.acquire(tokens)
            try:
                await self._encoder_cache.acquire(tokens)
                encoding = tokens
                yield prefilled
            finally:
                prefilled()
                self.kv_cache.release(tokens)
        finally:
            self.load -= tokens
