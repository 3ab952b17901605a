"""Engines run the model, each behind the same small protocol. Only the chosen one is ever imported."""

from importlib import import_module
from importlib.util import find_spec

from clipmill.engines.protocol import Engine, Model
from clipmill.errors import ConfigError
from clipmill.settings.engine import EngineSettings

__all__ = ["Engine", "Model", "create_engine"]

# For each kind: its class, in the module named after the kind, and the libraries that its extra brings.
_ENGINES = {
    "vllm": ("VllmEngine", ["vllm"]),
    "transformers": ("TransformersEngine", ["torch", "torchvision", "transformers", "llguidance"]),
    "openai": ("OpenAIEngine", []),
}


def create_engine(settings: EngineSettings) -> Engine:
    """The engine that the settings choose. This is quick: the heavy work is in `start`."""
    name, libraries = _ENGINES[settings.kind]
    if missing := [library for library in libraries if find_spec(library) is None]:
        raise ConfigError(
            f"the {settings.kind} engine needs {', '.join(missing)}: run `pip install 'clipmill[{settings.kind}]'`, "
            f"or set CLIPMILL_ENGINE__KIND to another of {', '.join(_ENGINES)}"
        )
    engine: Engine = getattr(import_module(f"{__name__}.{settings.kind}"), name)(settings)
    return engine
