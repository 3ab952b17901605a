"""A running vLLM: start it, admit clips, send it requests, and read its errors."""

import asyncio
import dataclasses
import os
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any

import structlog
import vllm.exceptions
from vllm import AsyncEngineArgs
from vllm.platforms import current_platform
from vllm.utils import torch_utils
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError

from clipmill.clip import Answer, Clip, Request
from clipmill.engines.prompt import Prompter
from clipmill.engines.protocol import rejected
from clipmill.engines.vllm.admission import KvCache
from clipmill.engines.vllm.arguments import engine_arguments
from clipmill.engines.vllm.encoder import EncoderPlan
from clipmill.engines.vllm.memory import Demand
from clipmill.engines.vllm.parent_watchdog import ParentWatchdog
from clipmill.engines.vllm.renderer import Renderer, with_tail
from clipmill.engines.vllm.scheduler import AsyncHoldingScheduler, HoldingScheduler
from clipmill.engines.vllm.sender import Admitted, Sender
from clipmill.errors import ConfigError, EngineDead, JobError
from clipmill.settings.engine import EngineSettings

log = structlog.get_logger()

# Older versions raise only ValueError.
_REQUEST_AT_FAULT = (ValueError, getattr(vllm.exceptions, "VLLMClientError", ValueError))
_TOP_LOGPROBS = 20
_RENDERED_AHEAD = 8
_DEAD = "vLLM has died; its own log lines above say why"


@dataclasses.dataclass
class _Current:
    """The clip whose `admit` block a task runs in."""

    clip: Clip
    admitted: Admitted
    render_seconds: float


class Resident:
    """Constructing one blocks until the model is loaded."""

    def __init__(self, settings: EngineSettings, watchdog: ParentWatchdog) -> None:
        self.prompter = Prompter(settings)
        self.model = self.prompter.model
        demand = Demand.of(settings, self.prompter.config, 0)
        encoder = demand.encoder(self.model.family.name, settings.max_clip_tokens, self.model.context_length)
        self.llm = _start(settings, self.prompter, encoder, watchdog)
        config = self.llm.vllm_config
        if 0 <= (most := config.model_config.max_logprobs) < _TOP_LOGPROBS:
            reason = f"vLLM's max_logprobs is {most}; raise it to {_TOP_LOGPROBS}"
            self.model = dataclasses.replace(self.model, no_top_logprobs=reason)
        self.cache = _kv_cache(config, demand)
        sizes = self.cache, encoder.admitted_tokens, _pixel_cache_bytes(config)
        self.sender = Sender(self.llm, self.prompter.tokenizer, *sizes)
        self.renderer = Renderer(config, self.prompter, encoder)
        copies = len(self.sender.ranks)
        self.capacity: int = copies * config.scheduler_config.max_num_seqs
        self.kv_tokens: int = copies * self.cache.tokens
        # Each engine has its own, since a job may be admitted to several at once.
        self._current: ContextVar[_Current | None] = ContextVar("clip", default=None)
        self._ahead = asyncio.Semaphore(copies * _RENDERED_AHEAD)

    @asynccontextmanager
    async def admit(self, clip: Clip) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            # If the frames cannot be rendered, each request tries again and reports why.
            with suppress(Exception):
                stack.callback(self._current.reset, self._current.set(await self._admitted(clip, stack)))
            yield

    async def generate(self, request: Request) -> Answer:
        try:
            async with AsyncExitStack() as stack:
                current = self._current.get()
                if request.clip and not (current and current.clip.key == request.clip.key):
                    current = await self._admitted(request.clip, stack)
                return await self._answer(request, current)
        except JobError:
            raise
        except EngineDeadError as error:
            raise EngineDead(_DEAD) from error
        except Exception as error:
            self.check()
            if isinstance(error, _REQUEST_AT_FAULT):
                raise rejected(_reason(error)) from error
            log.exception("vLLM failed a request")
            return Answer("", "error")

    async def _admitted(self, clip: Clip, stack: AsyncExitStack) -> _Current:
        async with self._ahead:
            began = time.monotonic()
            head = await self.renderer.render(clip)
            seconds = time.monotonic() - began
            most = self.llm.vllm_config.scheduler_config.max_num_encoder_input_tokens
            tokens = max(place.get_num_embeds() for places in head["mm_placeholders"].values() for place in places)
            if tokens > most:
                raise rejected(
                    f"a clip of {tokens} tokens exceeds the {most} that it has room for; raise engine.max_clip_tokens"
                )
            admitted = await stack.enter_async_context(self.sender.admit(head, revisited=clip.revisited))
            return _Current(clip, admitted, seconds)

    async def _answer(self, request: Request, current: _Current | None) -> Answer:
        tail = self.prompter.tail(request)
        if current and request.clip:
            self.prompter.check_fits(len(current.admitted.head["prompt_token_ids"]) + len(tail), request)
            seconds, current.render_seconds = current.render_seconds, 0
            return dataclasses.replace(await self.sender.ask(current.admitted, tail, request), render_seconds=seconds)
        self.prompter.check_fits(len(tail), request)
        if current:
            return await self.sender.ask_beside(current.admitted, with_tail(None, tail), request)
        return await self.sender.send(with_tail(None, tail), request)

    def check(self) -> None:
        if self.llm.errored:
            raise EngineDead(_DEAD)

    async def close(self) -> None:
        self.renderer.close()
        # Left running, vLLM's reader would report the orderly end of its engine core as a crash.
        if reader := getattr(self.llm, "output_handler", None):
            reader.cancel()
            self.llm.output_processor.propagate_error(EngineDeadError())
        await asyncio.to_thread(self.llm.shutdown)


def _start(settings: EngineSettings, prompter: Prompter, encoder: EncoderPlan, watchdog: ParentWatchdog) -> Any:
    known = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
    arguments = engine_arguments(settings, prompter.model, known, prompter.config)
    arguments["additional_config"] = {**arguments.get("additional_config", {}), "clipmill": watchdog}
    if not current_platform.is_cpu() and not hasattr(torch_utils, "set_torch_threads_for_runtime"):
        # Older versions copy pixels with a spinning thread for each core, and then wait for the slowest of them.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    try:
        parsed = _parsed(arguments)
        config = parsed.create_engine_config()
        # vLLM refuses a video that exceeds these. They follow `max_num_batched_tokens`, and no argument sets the first.
        scheduler = config.scheduler_config
        scheduler.max_num_encoder_input_tokens = max(encoder.step_tokens, scheduler.max_num_batched_tokens)
        scheduler.encoder_cache_size = encoder.cache_tokens
        if scheduler.scheduler_cls is None:  # under any other, a hold is a request of one token that holds nothing
            ours = AsyncHoldingScheduler if scheduler.async_scheduling else HoldingScheduler
            scheduler.scheduler_cls = f"{ours.__module__}.{ours.__name__}"
        return AsyncLLM.from_vllm_config(
            config, enable_log_requests=parsed.enable_log_requests, disable_log_stats=parsed.disable_log_stats
        )
    except Exception as error:
        raise ConfigError(
            f"vLLM cannot start {settings.model!r} with a tensor-parallel size of "
            f"{arguments['tensor_parallel_size']}: {error}"
        ) from error


def _kv_cache(config: Any, demand: Demand) -> KvCache:
    cache = config.cache_config
    if not demand.state_blocks:
        return KvCache(cache.kv_cache_size_tokens)
    blocks = cache.num_gpu_blocks // config.parallel_config.data_parallel_size
    return KvCache(blocks * cache.block_size, cache.block_size, demand.state_blocks)


def _pixel_cache_bytes(config: Any) -> int:
    """With data parallelism, vLLM's engine cores keep no pixels."""
    multimodal = config.model_config.multimodal_config
    kept = multimodal.mm_processor_cache_type == "lru" and config.parallel_config.data_parallel_size == 1
    return int(multimodal.mm_processor_cache_gb * 2**30) if kept else 0


def _reason(error: Exception) -> str:
    """When a processor fails, vLLM's message quotes all the pixels, and only its cause says what is wrong."""
    return str(error.__cause__ if error.__cause__ and str(error).startswith("Failed to apply") else error)


def _parsed(arguments: dict[str, Any]) -> Any:
    """Settings hold only JSON, and vLLM wants some of its nested configurations as objects."""
    defaults = AsyncEngineArgs.__dataclass_fields__
    for name, value in arguments.items():
        kind = defaults[name].type
        if isinstance(value, dict) and isinstance(kind, type) and dataclasses.is_dataclass(kind):
            arguments[name] = kind(**value)
    return AsyncEngineArgs(**arguments)
