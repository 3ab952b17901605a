"""A running vLLM: start it, send it requests, and read its answers and errors."""

import asyncio
import dataclasses
import itertools
import os
import time
from typing import Any

import structlog
import vllm.exceptions
from vllm import AsyncEngineArgs, SamplingParams
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams
from vllm.utils import torch_utils
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError

from clipmill.clip import Answer, Request
from clipmill.engines.prompt import Prompter
from clipmill.engines.protocol import rejected
from clipmill.engines.tokens import alternatives, decode
from clipmill.engines.vllm.arguments import engine_arguments
from clipmill.engines.vllm.parent_watchdog import ParentWatchdog
from clipmill.engines.vllm.renderer import Renderer
from clipmill.errors import ConfigError, EngineDead, JobError
from clipmill.settings.engine import EngineSettings

log = structlog.get_logger()

# Older versions raise only ValueError.
_REQUEST_AT_FAULT = (ValueError, getattr(vllm.exceptions, "VLLMClientError", ValueError))
_TOP_LOGPROBS = 20
_DEAD = "vLLM has died; its own log lines above say why"


class Resident:
    """Constructing one blocks until the model is loaded."""

    def __init__(self, settings: EngineSettings, watchdog: ParentWatchdog) -> None:
        self.prompter = Prompter(settings)
        known = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
        arguments = engine_arguments(settings, self.prompter.model, known)
        arguments["additional_config"] = {**arguments.get("additional_config", {}), "clipmill": watchdog}
        if not current_platform.is_cpu() and not hasattr(torch_utils, "set_torch_threads_for_runtime"):
            # Older versions copy pixels with a spinning thread for each core, and then wait for the slowest of them.
            os.environ.setdefault("OMP_NUM_THREADS", "1")
        try:
            self.llm = AsyncLLM.from_engine_args(_parsed(arguments))
        except Exception as error:
            raise ConfigError(
                f"vLLM cannot start {settings.model!r} with a tensor-parallel size of "
                f"{arguments['tensor_parallel_size']}: {error}"
            ) from error
        self.capacity: int = self.llm.vllm_config.scheduler_config.max_num_seqs
        self.model = self.prompter.model
        if 0 <= (most := self.llm.model_config.max_logprobs) < _TOP_LOGPROBS:
            reason = f"vLLM's max_logprobs is {most}; raise it to {_TOP_LOGPROBS}"
            self.model = dataclasses.replace(self.model, no_top_logprobs=reason)
        self.renderer = Renderer(self.llm, self.prompter)
        self._numbers = itertools.count()

    async def generate(self, request: Request) -> Answer:
        try:
            began = time.monotonic()
            prompt = await self.renderer.render(request)
            self.prompter.check_fits(len(prompt["prompt_token_ids"]), request)
            render_seconds = time.monotonic() - began
            return dataclasses.replace(await self.answer(prompt, request), render_seconds=render_seconds)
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

    async def answer(self, prompt: Any, request: Request) -> Answer:
        """For a prompt that is already rendered."""
        [output] = [last async for last in self.llm.generate(prompt, _sampling(request), str(next(self._numbers)))]
        choice = output.outputs[0]
        ids = list(choice.token_ids)
        logprobs, firsts = None, {}
        if choice.logprobs and request.logprobs:
            logprobs = [place[token].logprob for token, place in zip(ids, choice.logprobs, strict=True)]
        if choice.logprobs and request.top_logprobs:
            firsts = {token: each.logprob for token, each in choice.logprobs[0].items()}
        text, tokens = decode(self.prompter.tokenizer, ids, logprobs)
        return Answer(
            text,
            choice.finish_reason or "error",
            prompt_tokens=len(output.prompt_token_ids),
            completion_tokens=len(ids),
            cached_tokens=output.num_cached_tokens or 0,
            tokens=tokens,
            top_logprobs=alternatives(self.prompter.tokenizer, firsts),
        )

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


def _sampling(request: Request) -> Any:
    generation, schema = request.generation, request.json_schema
    return SamplingParams(
        max_tokens=generation.max_tokens,
        # A grammar that is complete allows only the end token, which `min_tokens` would forbid.
        min_tokens=generation.min_tokens if schema is None else 0,
        temperature=generation.temperature,
        top_p=generation.top_p,
        top_k=generation.top_k,
        presence_penalty=generation.presence_penalty,
        repetition_penalty=generation.repetition_penalty,
        seed=generation.seed,
        logit_bias=dict(generation.logit_bias) or None,
        structured_outputs=None if schema is None else StructuredOutputsParams(json=dict(schema)),
        logprobs=request.top_logprobs or (0 if request.logprobs else None),
        # Text is made once at the end, not for each token on the event loop.
        detokenize=False,
        output_kind=RequestOutputKind.FINAL_ONLY,
    )
