"""Settings of the model and of the engine that runs it."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, field_validator

from clipmill.settings.section import Section

MAIN = "engine"
"""The name by which a recipe calls the model of the section `engine`."""
ModelKey = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]{0,63}$")]


class EngineSettings(Section):
    kind: Literal["vllm", "openai", "transformers", "openvino", "triton"] = "vllm"
    """What runs the model."""
    model: str = "Qwen/Qwen3-VL-235B-A22B-Instruct-FP8"
    """A Hugging Face name, a folder, or for `openai` the name that the server gives the model."""
    role: Literal["generate", "transcribe", "embed"] | None = None
    """What the model does. By default it is read from the model, or from the recipe."""
    tensor_parallel_size: PositiveInt = 4
    """How many GPUs `vllm` spreads the model over."""
    args: dict[str, Any] = Field(default_factory=dict)
    """More arguments for the engine, which override clipmill's. Every engine takes `max_model_len` and `revision`."""
    max_clip_tokens: PositiveInt | None = None
    """The largest clip that `vllm` keeps room for. By default it is the recipe's, and at least 16384."""
    family: Literal["qwen3-vl", "qwen2.5-vl", "images"] | None = None
    """How frames are given to the model. By default it is read from the model."""
    base_url: str | None = None
    """The address of a remote engine, such as `http://host:8000/v1`; for `triton`, `…/v2/models/NAME`."""
    api_key: SecretStr | None = None
    """Sent to a remote engine as a bearer token."""
    remote_clips: PositiveInt = 32
    """How many clips a remote engine is given at once."""
    timeout_seconds: PositiveFloat = 600
    """How long a remote engine may take over one answer."""
    check_frames: bool = True
    """Stop if a remote engine's token counts show that the frames did not reach the model."""

    @field_validator("args")
    @classmethod
    def _context_is_a_number(cls, args: dict[str, Any]) -> dict[str, Any]:
        # As on vLLM's command line. Planning reads this key too.
        args = {"max_model_len" if name == "max-model-len" else name: value for name, value in args.items()}
        if "max_model_len" not in args:
            return args
        length = str(args["max_model_len"])
        if not length.isdecimal() or int(length) == 0:
            raise ValueError(f"max_model_len is {length!r}; give a number of tokens, such as 16384")
        return {**args, "max_model_len": int(length)}


def about_model(name: str, message: str) -> str:
    """An engine's message, with the names that its settings have in `models`."""
    if name == MAIN:
        return message
    message = message.replace("CLIPMILL_ENGINE__", f"CLIPMILL_MODELS__{name.upper()}__")
    message = re.sub(rf"\bengine\.(?={'|'.join(EngineSettings.model_fields)})", f"models.{name}.", message)
    return message if message.startswith(f"models.{name}: ") else f"models.{name}: {message}"
