"""Settings of the model and of the engine that runs it."""

from typing import Any, Literal

from pydantic import Field, PositiveInt

from clipmill.settings.section import Section


class EngineSettings(Section):
    kind: Literal["vllm", "openai", "transformers"] = "vllm"
    """What runs the model."""
    model: str = "Qwen/Qwen3-VL-235B-A22B-Instruct-FP8"
    """A Hugging Face name, a folder, or the name that a remote engine serves."""
    tensor_parallel_size: PositiveInt = 4
    """How many GPUs `vllm` spreads the model over."""
    args: dict[str, Any] = Field(default_factory=dict)
    """Further engine arguments, over clipmill's own."""
    family: Literal["qwen3-vl", "qwen2.5-vl", "images"] | None = None
    """How frames are given to the model. By default it is read from the model."""
    base_url: str | None = None
    """The address of a remote engine, such as `http://host:8000/v1`."""
