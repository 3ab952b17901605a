"""Send prompts to vLLM: all about a clip to one rank, ahead of newer clips, and with its pixels seldom."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from cachetools import LRUCache
from tokenizers import Tokenizer

from clipmill.clip import Answer, Generation, Request
from clipmill.concurrency import cancel
from clipmill.engines.vllm.admission import KvCache, Rank
from clipmill.engines.vllm.renderer import Prompt, with_tail
from clipmill.engines.vllm.sampling import answer_of, sampling_params
from clipmill.engines.vllm.scheduler import HELD_BY, HOLD

# What a running answer holds on average. If answers are much longer, vLLM pre-empts the newest clips.
_ANSWER_TOKENS = 128
_ONE_TOKEN = Request("", None, Generation(max_tokens=1))


@dataclass
class Admitted:
    """A clip that is in the engine."""

    head: Prompt
    rank: Rank
    priority: int
    prefilled: Callable[[], None]
    asked: bool = False
    prefill: asyncio.Task[Answer] | None = None
    """The request of the frames alone, if the clip has one."""


class Sender:
    def __init__(
        self, llm: Any, tokenizer: Tokenizer, cache: KvCache, encoder_tokens: int, pixel_cache_bytes: int
    ) -> None:
        """`pixel_cache_bytes` is the size of the engine core's cache of pixels, if it has one."""
        self._llm = llm
        self._tokenizer = tokenizer
        self._cache = cache
        parallel = llm.vllm_config.parallel_config
        count = parallel.data_parallel_size_local if parallel.local_engines_only else parallel.data_parallel_size
        self.ranks = [Rank(number, cache, encoder_tokens) for number in range(count)]
        self._numbers = itertools.count()
        # It mirrors that cache, and is smaller so that it forgets first.
        self._pixels_sent: LRUCache[object, int] = LRUCache(0.8 * pixel_cache_bytes, getsizeof=int)

    @asynccontextmanager
    async def admit(self, head: Prompt, *, revisited: bool = False) -> AsyncIterator[Admitted]:
        """A clip that is asked again later is prefilled by a request of its frames alone, and then held in the cache.

        So is every clip of a hybrid model, whose recurrent state vLLM saves only where a prompt ends.
        """
        rank = min(self.ranks, key=lambda rank: rank.load)
        async with rank.admit(_length(head)) as prefilled:
            clip = Admitted(head, rank, next(self._numbers), prefilled)
            own = []
            if (revisited or self._cache.state_blocks) and self._llm.vllm_config.cache_config.enable_prefix_caching:
                hold = self.send(with_tail(None, (0,)), _ONE_TOKEN, clip, extra={HOLD: clip.priority})
                own.append(asyncio.create_task(hold))
                prefill = self._send_with_frames(clip, (), _ONE_TOKEN, first=True, extra={HELD_BY: clip.priority})
                clip.prefill = asyncio.create_task(prefill)
                own.append(clip.prefill)
            try:
                yield clip
            finally:
                await cancel(own)

    async def ask(self, clip: Admitted, tail: tuple[int, ...], request: Request) -> Answer:
        """A question about the clip's frames."""
        first, clip.asked = not clip.asked, True
        with self._charge(clip, len(tail), request):
            if clip.prefill is None:
                return await self._send_with_frames(clip, tail, request, first=first)
            prefill = await asyncio.shield(clip.prefill)
            answer = await self._send_with_frames(clip, tail, request)
        # The first question bears the cost of the frames, as it does when it prefills them itself.
        return replace(answer, cached_tokens=min(answer.cached_tokens, prefill.cached_tokens)) if first else answer

    async def ask_beside(self, clip: Admitted, prompt: Prompt, request: Request) -> Answer:
        """A question without frames, in the clip's turn."""
        with self._charge(clip, _length(prompt), request):
            return await self.send(prompt, request, clip)

    def _charge(self, clip: Admitted, text_tokens: int, request: Request) -> AbstractContextManager[None]:
        tokens = text_tokens + min(request.generation.max_tokens, _ANSWER_TOKENS)
        # It also copies the block in which the frames end.
        return clip.rank.kv_cache.charge(self._cache.held_by(_length(clip.head) % self._cache.block + tokens))

    async def _send_with_frames(
        self, clip: Admitted, tail: tuple[int, ...], request: Request, **options: Any
    ) -> Answer:
        prompt, key = with_tail(clip.head, tail), str(clip.head["mm_hashes"])
        if self._pixels_sent.get(key):
            blank = {kind: [None] * len(items) for kind, items in prompt["mm_kwargs"].items()}
            answer = await self.send({**prompt, "mm_kwargs": blank}, request, clip, **options)
            # Else the request with the pixels may have been cancelled on its way.
            if answer.finish_reason != "error":
                return answer
        if (size := _pixel_bytes(prompt)) < self._pixels_sent.maxsize:
            self._pixels_sent[key] = size
        try:
            return await self.send(prompt, request, clip, **options)
        except BaseException:
            self._pixels_sent.pop(key, None)
            raise

    async def send(
        self,
        prompt: Prompt,
        request: Request,
        clip: Admitted | None = None,
        *,
        first: bool = False,
        extra: dict[str, int] | None = None,
    ) -> Answer:
        """A clip's first request is streamed, since its first token says that the frames are prefilled."""
        number = next(self._numbers)
        outputs = self._llm.generate(
            prompt,
            sampling_params(request, streamed=first, extra=extra),
            str(number),
            priority=clip.priority if clip else number,
            data_parallel_rank=clip.rank.number if clip and len(self.ranks) > 1 else None,
        )
        try:
            async for output in outputs:  # noqa: B007
                if clip and first:
                    clip.prefilled()
        finally:
            if clip and first:
                clip.prefilled()
        return answer_of(output, request, self._tokenizer)


def _length(prompt: Prompt) -> int:
    return len(prompt["prompt_token_ids"])


def _pixel_bytes(prompt: Prompt) -> int:
    items = itertools.chain.from_iterable(prompt["mm_kwargs"].values())
    return sum(getattr(field.data, "nbytes", 0) for item in items for field in item.values())
