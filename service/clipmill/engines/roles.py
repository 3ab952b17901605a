"""Tell what a model does: write text, transcribe speech or embed pictures."""

import re

from clipmill.clip import Role
from clipmill.engines.files import ModelFiles
from clipmill.engines.protocol import Model
from clipmill.families import FAMILIES
from clipmill.settings.engine import EngineSettings

_BY_TYPE = {"whisper": Role.TRANSCRIBE, "siglip": Role.EMBED, "siglip2": Role.EMBED, "clip": Role.EMBED}
_BY_NAME = {"whisper|transcri|speech": Role.TRANSCRIBE, "siglip|embed": Role.EMBED}
_CONTEXT = 16384


def role_of(settings: EngineSettings, used_to: Role | None = None, key: str = "") -> Role:
    """By the setting, the model's files if they are at hand, the use that a recipe makes of it, or its names."""
    config = ModelFiles(settings.model, settings.args.get("revision"), download=False).config()
    named = (role for words, role in _BY_NAME.items() if re.search(words, f"{key} {settings.model}", re.IGNORECASE))
    typed = _BY_TYPE.get(config.get("model_type", ""), Role.GENERATE if config and not settings.base_url else None)
    return Role(settings.role or typed or used_to or next(named, Role.GENERATE))


def without_prompts(settings: EngineSettings, role: Role, revision: str | None = None) -> Model:
    """A model that reads no prompt. Frames are sampled as for the default model, so that their measurements agree."""
    revision = revision or settings.args.get("revision")
    return Model(settings.model, revision, FAMILIES["qwen3-vl"], _CONTEXT, lambda text: len(text.encode()), role=role)
