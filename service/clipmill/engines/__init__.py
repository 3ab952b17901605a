"""Engines run the model, each behind the same small protocol. Only the chosen one is ever imported."""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec

from clipmill.clip import Request
from clipmill.engines.describe import describe_model, model_files
from clipmill.engines.prompt import Prompter, RenderedPrompt
from clipmill.engines.protocol import Engine, Model
from clipmill.errors import ConfigError
from clipmill.settings.engine import EngineSettings

__all__ = ["REMOTE", "Engine", "Model", "RenderedPrompt", "create_engine", "describe_model", "render_prompts"]

REMOTE = ("openai", "triton")

# For each kind: its class, in the module named after the kind, and the libraries that its extra brings.
_ENGINES = {
    "vllm": ("VllmEngine", ["vllm"]),
    "transformers": ("TransformersEngine", ["torch", "torchvision", "transformers", "llguidance"]),
    "openai": ("OpenAIEngine", []),
    "openvino": ("OpenVinoEngine", ["openvino_genai"]),
    "triton": ("TritonEngine", []),
}


def create_engine(settings: EngineSettings) -> Engine:
    """The engine that the settings choose. This is quick: the heavy work is in `start`."""
    name, libraries = _ENGINES[settings.kind]
    if missing := [library for library in libraries if find_spec(library) is None]:
        raise ConfigError(
            f"the {settings.kind} engine needs {', '.join(missing)}: install clipmill again with that extra (in a "
            f"clone, `pip install '.[{settings.kind}]'`), or set CLIPMILL_ENGINE__KIND to another of "
            f"{', '.join(_ENGINES)}"
        )
    engine: Engine = getattr(import_module(f"{__name__}.{settings.kind}"), name)(settings)
    return engine


def render_prompts(settings: EngineSettings, requests: Sequence[Request]) -> list[RenderedPrompt] | None:
    """What the model would read; or None without transformers, or if `describe_model` found no files. Blocks."""
    if not all(map(find_spec, ("torch", "torchvision", "transformers"))):
        return None
    try:
        model_files(settings, download=False).folder()
        prompter = Prompter(settings, download=model_files(settings).download)
    except ConfigError:
        return None
    return [prompter.render(request) for request in requests]
