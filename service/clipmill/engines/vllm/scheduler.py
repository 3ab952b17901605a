"""vLLM's own scheduler, which here also holds clips in the prefix cache, and gathers a hybrid's prefill.

A *hold* is a request that is never scheduled. When a request that names it ends, the hold takes over the blocks that
this request has cached, and it gives them up when it is aborted. This runs in vLLM's engine core.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler

# Keys of a request's `extra_args`. The value is the hold's name.
HOLD = "clipmill_hold"
HELD_BY = "clipmill_held_by"
_MOST_STEPS_DEFERRED = 6


def _argument(request: Any, key: str) -> Any:
    return (request.sampling_params.extra_args or {}).get(key)


@dataclass
class _Hold:
    blocks: list[Any] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)  # of the video, as the encoder's cache names them


class HoldingScheduler(Scheduler):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._held: dict[Any, _Hold] = {}  # oldest first
        self._steps_without_prefill = 0

    def schedule(self, throttle_prefills: bool = False) -> Any:
        if gathering := self._gathers_prefill():
            self.prefill_capacity_bound = False  # else vLLM does not throttle while any request waits
        step = super().schedule(throttle_prefills or gathering)
        prefills = step.total_num_scheduled_tokens > len(step.num_scheduled_tokens)
        self._steps_without_prefill = 0 if prefills else self._steps_without_prefill + 1
        if self.waiting and not self.running:
            # vLLM makes room by pre-empting what runs, and nothing does. The newest clip gives way.
            self._release(next((name for name in reversed(self._held) if self._held[name].blocks), None))
        return step

    def _gathers_prefill(self) -> bool:
        """Whether prefill should wait until there is enough of it to fill a step.

        With any prefill in a step, a hybrid's linear-attention layers run outside CUDA graphs. Launching them takes
        the host as long as thousands of tokens take the GPU.
        """
        if not self.need_mamba_block_aligned_split or self._steps_without_prefill >= _MOST_STEPS_DEFERRED:
            return False
        # Of the other requests that wait, the prefix cache has nearly all.
        frames = [request for request in self.waiting if _argument(request, HELD_BY) is not None]
        left = (max(0, request.num_prompt_tokens - request.num_computed_tokens) for request in self.running + frames)
        return bool(sum(left) < self.max_num_scheduled_tokens)

    def _enqueue_waiting_request(self, request: Any) -> None:
        if (name := _argument(request, HOLD)) is None:
            super()._enqueue_waiting_request(request)
        else:
            self._held[name] = _Hold()

    def _free_request(self, request: Any, *arguments: Any, **options: Any) -> Any:
        if hold := self._held.get(_argument(request, HELD_BY)):
            cached = self.kv_cache_manager.get_computed_blocks(request)[0]
            blocks = [block for group in cached.blocks for block in group if not block.is_null]
            self.kv_cache_manager.block_pool.touch(blocks)
            hold.blocks += blocks
            hold.parts = [part.identifier for part in request.mm_features]
        self._release(_argument(request, HOLD))
        freed = super()._free_request(request, *arguments, **options)
        if hold:
            # The blocks end a few tokens short of the video's end, so questions still need its last part.
            self._evict_first(hold.parts[:-1])
        return freed

    def _release(self, name: Any) -> None:
        if hold := self._held.pop(name, None):
            # The end of a prefix is evicted first, since it is of no use without the start.
            self.kv_cache_manager.block_pool.free_blocks(hold.blocks[::-1])
            self._evict_first(hold.parts)

    def _evict_first(self, parts: Iterable[str]) -> None:
        """From the encoder's cache, which would else evict what was used longest ago."""
        unused = self.encoder_cache_manager.freeable
        for part in filter(unused.__contains__, parts):
            unused.move_to_end(part, last=False)


class AsyncHoldingScheduler(HoldingScheduler, AsyncScheduler):  # type: ignore[misc]
    pass
