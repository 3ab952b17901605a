"""What the pipeline asks of an engine."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from clipmill.clip import Answer, Clip, Request, Role
from clipmill.errors import Code, JobError, Stage
from clipmill.families import Family

_MOST_BYTES_A_TOKEN = 5  # on average over prose, which has 4 to 5 in English and in Chinese


@dataclass(frozen=True)
class Model:
    """What planning and results need to know about the model. None of it needs the weights."""

    name: str
    revision: str | None
    family: Family
    context_length: int
    count_tokens: Callable[[str], int]
    """The tokens of a request's text. Never too few: without a tokenizer, its UTF-8 bytes."""
    no_top_logprobs: str | None = None
    """Why the engine, which this names, cannot answer `Request.top_logprobs`. None if it can."""
    thinking_tokens: int = 0
    """The room that each answer gets for thoughts, if the model cannot be told not to think."""
    has_tokenizer: bool = True
    role: Role = Role.GENERATE

    def likely_tokens(self, text: str) -> int:
        """For a limit on users' text, which an upper bound would refuse too soon."""
        return self.count_tokens(text) if self.has_tokenizer else len(text.encode()) // _MOST_BYTES_A_TOKEN


class Engine(Protocol):
    """No method may block the event loop."""

    @property
    def capacity(self) -> int:
        """How many clips in flight keep the engine busy. Valid once it has started."""

    async def start(self) -> Model:
        """Load the model, which may take many minutes.

        Raises ConfigError for a mistake in the settings, and EngineUnavailable if a later call may succeed.
        """

    async def generate(self, request: Request) -> Answer:
        """Answer one request. Many calls run at once, and cancelling one frees what it held.

        A token's probability is its share among the tokens that the request's schema allows at that place, before
        temperature, penalties and bias. An engine that cannot tell that gives no tokens.

        Raises JobError (`request_rejected`) if the request is at fault, EngineUnavailable if it is worth sending
        again later, and EngineDead if this engine will never answer again.
        """

    async def check(self) -> None:
        """Return quickly if the engine is alive; else raise EngineUnavailable or EngineDead."""

    async def close(self) -> None:
        """Free everything, child processes included. Safe at any time, also after a failed start."""


@runtime_checkable
class AdmitsClips(Protocol):
    """An engine that knows how full its KV cache is."""

    def admit(self, clip: Clip) -> AbstractAsyncContextManager[None]:
        """Wait until the cache has room for the clip. Every request about it is made within the block."""


def rejected(reason: str) -> JobError:
    """The error for a request that is itself at fault."""
    return JobError(Code.REQUEST_REJECTED, Stage.ENGINE, f"the engine rejected the request: {reason}")


def uncompilable(reason: str) -> JobError:
    return rejected(f"its JSON Schema cannot constrain an answer: {reason}")


def check_fits(model: Model, prompt_tokens: int, request: Request) -> None:
    """Engines would cut the answer short instead."""
    if prompt_tokens + request.generation.max_tokens > model.context_length:
        raise rejected(
            f"a prompt of {prompt_tokens} tokens and an answer of up to {request.generation.max_tokens} exceed "
            f"the context of {model.context_length}; raise max_model_len, or ask for fewer tokens"
        )
