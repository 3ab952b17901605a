"""Send prompts to vLLM: all about a clip to one rank, ahead of newer clips, and with its pixels seldom."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache
from tokenizers import Tokenizer

from clipmill.clip import Answer, Generation, Request
from clipmill.engines.vllm.admission import Rank
from clipmill.engines.vllm.renderer import Prompt, with_tail
from clipmill.engines.vllm.sampling import answer_of, sampling_params

# What a running answer holds on average. If answers are much longer, vLLM pre-empts the newest clips.
_ANSWER_TOKENS = 128


@dataclass
class Admitted:
    """A clip that is in the engine."""

    head: Prompt
    rank: Rank
    priority: int
    prefilled: Callable[[], None]
    asked: bool = False


class Sender:
    def __init__(self, llm: Any, tokenizer: Tokenizer, pixel_cache_bytes: int) -> None:
        """`pixel_cache_bytes` is the size of the engine core's cache of pixels, if it has one."""
        self._llm = llm
        self._tokenizer = tokenizer
        config = llm.vllm_config
        parallel = config.parallel_config
        count = parallel.data_parallel_size_local if parallel.local_engines_only else parallel.data_parallel_size
        sizes = config.cache_config.kv_cache_size_tokens, config.scheduler_config.encoder_cache_size
        self.ranks = [Rank(number, *sizes) for number in range(count)]
        self._numbers = itertools.count()
        # It mirrors that cache, and is smaller so that it forgets first.
        self._pixels_sent: LRUCache[object, int] = LRUCache(0.8 * pixel_cache_bytes, getsizeof=int)

    @asynccontextmanager
    async def admit(self, head: Prompt) -> AsyncIterator[Admitted]:
        rank = min(self.ranks, key=lambda rank: rank.load)
        async with rank.admit(len(head["prompt_token_ids"])) as prefilled:
            yield Admitted(head, rank, next(self._numbers), prefilled)

    async def ask(self, clip: Admitted, tail: tuple[int, ...], request: Request) -> Answer:
        """A question about the clip's frames."""
        first, clip.asked = not clip.asked, True
        prompt, key = with_tail(clip.head, tail), str(clip.head["mm_hashes"])
        with clip.rank.kv_cache.charge(_tokens(len(tail), request)):
            if self._pixels_sent.get(key):
                blank = {kind: [None] * len(items) for kind, items in prompt["mm_kwargs"].items()}
                answer = await self.send({**prompt, "mm_kwargs": blank}, request, clip, first=first)
                # Else the request with the pixels may have been cancelled on its way.
                if answer.finish_reason != "error":
                    return answer
            if (size := _pixel_bytes(prompt)) < self._pixels_sent.maxsize:
                self._pixels_sent[key] = size
            try:
                return await self.send(prompt, request, clip, first=first)
            except BaseException:
                self._pixels_sent.pop(key, None)
                raise

    async def ask_beside(self, clip: Admitted, prompt: Prompt, request: Request) -> Answer:
        """A question without frames, after which the clip is asked again.

        vLLM keeps frames only for a running request, so one runs meanwhile, and its answer is thrown away.
        """
        most = min(request.generation.max_tokens, self._llm.model_config.max_model_len - _length(clip.head))
        holder = asyncio.create_task(self.ask(clip, (), Request("", None, Generation(most, min_tokens=most))))
        try:
            with clip.rank.kv_cache.charge(_tokens(_length(prompt), request)):
                return await self.send(prompt, request, clip)
        finally:
            holder.cancel()
            await asyncio.gather(holder, return_exceptions=True)

    async def send(
        self, prompt: Prompt, request: Request, clip: Admitted | None = None, *, first: bool = False
    ) -> Answer:
        """A clip's first request is streamed, since its first token says that the frames are prefilled."""
        number = next(self._numbers)
        outputs = self._llm.generate(
            prompt,
            sampling_params(request, streamed=first),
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


def _tokens(text_tokens: int, request: Request) -> int:
    return text_tokens + min(request.generation.max_tokens, _ANSWER_TOKENS)


def _pixel_bytes(prompt: Prompt) -> int:
    items = itertools.chain.from_iterable(prompt["mm_kwargs"].values())
    return sum(getattr(field.data, "nbytes", 0) for item in items for field in item.values())
