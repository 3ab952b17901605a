"""Let a clip into vLLM only when its caches have room, so that the clip is encoded and prefilled once."""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from clipmill.concurrency import Capacity

# For what is not counted: questions that are yet to be asked, and the states that a hybrid saves as it prefills.
_SPARE_TOKENS = 12288
_SPARE_STATES = 48


@dataclass(frozen=True)
class KvCache:
    """One rank's. A hybrid model keeps its recurrent states there too, so they are counted in tokens."""

    tokens: int
    block: int = 1
    state_blocks: int = 0
    """What the states of all linear-attention layers take, at one place in a prompt."""

    @property
    def spare(self) -> int:
        return min(_SPARE_TOKENS + _SPARE_STATES * self.state_blocks * self.block, self.tokens // 10)

    def held_by(self, tokens: int) -> int:
        """What a clip's frames or a question take. On a hybrid each has whole blocks and a state of its own."""
        return (math.ceil(tokens / self.block) + self.state_blocks) * self.block


class Rank:
    """The caches of one data-parallel copy of the model."""

    def __init__(self, number: int, cache: KvCache, encoder_tokens: int) -> None:
        self.number = number
        self.kv_cache = Capacity(cache.tokens - cache.spare)
        self.load = 0  # the tokens of its clips, also of those that wait
        self._cache = cache
        self._encoder_cache = Capacity(encoder_tokens)

    @asynccontextmanager
    async def admit(self, tokens: int) -> AsyncIterator[Callable[[], None]]:
        """Yields what to call once the frames are prefilled, and no longer need the encoder's cache.

        When that cache is full, vLLM starts each of a clip's requests on the few tokens before the video. It looks at
        the prefix cache only when it starts a request, so each of them then prefills the whole video.
        """
        encoding, held = 0, self._cache.held_by(tokens)

        def prefilled() -> None:
            nonlocal encoding
            self._encoder_cache.give_back(encoding)
            encoding = 0

        self.load += tokens
        try:
            await self.kv_cache.take(held)
            try:
                await self._encoder_cache.take(tokens)
                encoding = tokens
                yield prefilled
            finally:
                prefilled()
                self.kv_cache.give_back(held)
        finally:
            self.load -= tokens
