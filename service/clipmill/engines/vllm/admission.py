"""Let a clip into vLLM only when its caches have room, so that the clip is encoded and prefilled once."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from clipmill.concurrency import Capacity

# vLLM reuses the blocks that were freed first. While it works through these, a finished answer's claims arrive.
_SPARE_TOKENS = 12288


class Rank:
    """The caches of one data-parallel copy of the model."""

    def __init__(self, number: int, kv_tokens: int, encoder_tokens: int) -> None:
        self.number = number
        self.kv_cache = Capacity(kv_tokens - min(_SPARE_TOKENS, kv_tokens // 10))
        self.load = 0  # the tokens of its clips, also of those that wait
        self._encoder_cache = Capacity(encoder_tokens)

    @asynccontextmanager
    async def admit(self, tokens: int) -> AsyncIterator[Callable[[], None]]:
        """Yields what to call once the frames are prefilled, and no longer need the encoder's cache.

        When that cache is full, vLLM starts each of a clip's requests on the few tokens before the video. It looks at
        the prefix cache only when it starts a request, so each of them then prefills the whole video.
        """
        encoding = 0

        def prefilled() -> None:
            nonlocal encoding
            self._encoder_cache.give_back(encoding)
            encoding = 0

        self.load += tokens
        try:
            await self.kv_cache.take(tokens)
            try:
                await self._encoder_cache.take(tokens)
                encoding = tokens
                yield prefilled
            finally:
                prefilled()
                self.kv_cache.give_back(tokens)
        finally:
            self.load -= tokens
