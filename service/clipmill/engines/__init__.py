"""Engines run the model, each behind the same small protocol. Only the chosen one is ever imported."""

import asyncio
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec

from clipmill.clip import Request, Role
from clipmill.concurrency import in_daemon_thread
from clipmill.engines.describe import describe_model, model_files
from clipmill.engines.prompt import Prompter, RenderedPrompt
from clipmill.engines.protocol import Engine, Model
from clipmill.errors import ConfigError, EngineUnavailable, JobError
from clipmill.recipes.kinds.embed import unit_mean
from clipmill.settings.engine import EngineSettings

__all__ = [
    "REMOTE",
    "Engine",
    "Model",
    "RenderedPrompt",
    "create_engine",
    "describe_model",
    "embed_text",
    "render_prompts",
]

REMOTE = ("openai", "triton")

# For each kind and role: its module and class, and the libraries that its extra brings.
_TORCH = ["torch", "torchvision", "transformers"]
_ENGINES = {
    ("vllm", Role.GENERATE): ("vllm", "VllmEngine", ["vllm"]),
    ("transformers", Role.GENERATE): ("transformers", "TransformersEngine", [*_TORCH, "llguidance"]),
    ("transformers", Role.TRANSCRIBE): ("transformers", "WhisperEngine", _TORCH),
    ("transformers", Role.EMBED): ("transformers", "SiglipEngine", _TORCH),
    ("openai", Role.GENERATE): ("openai", "OpenAIEngine", []),
    ("openai", Role.TRANSCRIBE): ("openai_routes", "TranscriptionsEngine", []),
    ("openai", Role.EMBED): ("openai_routes", "EmbeddingsEngine", []),
    ("openvino", Role.GENERATE): ("openvino", "OpenVinoEngine", ["openvino_genai"]),
    ("triton", Role.GENERATE): ("triton", "TritonEngine", []),
}
_VOICE_ACTIVITY = ["torch", "silero_vad", "onnxruntime"]


def create_engine(settings: EngineSettings) -> Engine:
    """The engine that the settings choose. This is quick: the heavy work is in `start`."""
    role = Role(settings.role or Role.GENERATE)
    choose = f"set CLIPMILL_ENGINE__KIND to one of {', '.join(kind for kind, can in _ENGINES if can is role)}"
    if (settings.kind, role) not in _ENGINES:
        raise ConfigError(f"the {settings.kind} engine cannot {role}; {choose}")
    module, name, libraries = _ENGINES[settings.kind, role]
    _require(f"the {settings.kind} engine", libraries, settings.kind, f", or {choose}")
    _require("finding speech", _VOICE_ACTIVITY if role is Role.TRANSCRIBE else [], "speech")
    engine: Engine = getattr(import_module(f"{__name__}.{module}"), name)(settings)
    return engine


def _require(what: str, libraries: Sequence[str], extra: str, otherwise: str = "") -> None:
    if missing := [library for library in libraries if find_spec(library) is None]:
        raise ConfigError(
            f"{what} needs {', '.join(missing)}: install clipmill again with that extra (in a clone, "
            f"`pip install '.[{extra}]'`){otherwise}"
        )


def embed_text(settings: EngineSettings, text: str) -> list[float]:
    """The text's unit vector. Loads the model, and blocks. Raises ConfigError."""

    async def ask() -> Sequence[float]:
        engine = create_engine(settings.model_copy(update={"role": Role.EMBED}))
        try:
            await engine.start()
            return (await engine.generate(Request(text))).vectors[0]
        finally:
            await engine.close()

    try:
        return unit_mean([in_daemon_thread(lambda: asyncio.run(ask())).result()])  # a notebook has a loop running
    except (JobError, EngineUnavailable) as error:
        raise ConfigError(f"{settings.model} cannot embed the text: {error}") from None


def render_prompts(settings: EngineSettings, requests: Sequence[Request]) -> list[RenderedPrompt] | None:
    """What the model would read; or None without transformers, or if `describe_model` found no files. Blocks."""
    if not all(map(find_spec, _TORCH)):
        return None
    try:
        model_files(settings, download=False).folder()
        prompter = Prompter(settings, download=model_files(settings).download)
    except ConfigError:
        return None
    return [prompter.render(request) for request in requests]
