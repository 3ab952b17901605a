"""Load a model's weights onto the device that the settings name."""

import logging
import re
import sys
from typing import Any

import torch
import transformers
from transformers import AutoProcessor

from clipmill.clip import Role
from clipmill.engines.describe import model_files
from clipmill.engines.protocol import Model
from clipmill.engines.roles import role_of, without_prompts
from clipmill.errors import ConfigError
from clipmill.settings.engine import EngineSettings


def load_weights(auto_class: Any, settings: EngineSettings) -> Any:
    """Raises ConfigError."""
    _keep_to_our_log()
    args = {key: value for key, value in settings.args.items() if key != "max_model_len"}
    device = torch.device(args.pop("device", torch.accelerator.current_accelerator(check_available=True) or "cpu"))
    args = {"dtype": _dtype(device), "trust_remote_code": False, **args}
    try:
        return auto_class.from_pretrained(settings.model, **args).to(device)
    except Exception as error:  # each format of weights has errors of its own
        raise ConfigError(f"transformers cannot load the model {settings.model!r}: {error}") from error


def load_with_processor(auto_class: Any, settings: EngineSettings, role: Role) -> tuple[Model, Any, Any]:
    """A model that reads no prompt, its weights and its processor. Raises ConfigError."""
    (files := model_files(settings, download=True)).folder()
    if role_of(settings.model_copy(update={"role": None})) is not role:
        wanted = "Whisper" if role is Role.TRANSCRIBE else "SigLIP or CLIP"
        raise ConfigError(f"{settings.model} cannot {role}; in transformers that takes a {wanted} model")
    weights = load_weights(auto_class, settings)
    processor = AutoProcessor.from_pretrained(settings.model, revision=files.revision, trust_remote_code=False)
    return without_prompts(settings, role, files.commit()), weights, processor


def _keep_to_our_log() -> None:
    """Its own handler and its progress bars would put lines that are no JSON into a worker's log."""
    transformers.logging.disable_default_handler()
    transformers.logging.enable_propagation()
    logging.getLogger("transformers.configuration_utils").addFilter(_is_no_false_alarm)
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()


def _is_no_false_alarm(record: logging.LogRecord) -> bool:
    """SigLIP's configuration has CLIP's special tokens as its defaults, and uses none of them."""
    return not re.search(r"within the vocabulary .* got 4940[67]\b", record.getMessage())


def _dtype(device: Any) -> str:
    if device.type == "cpu":
        return "float32"
    return "bfloat16" if device.type == "cuda" and torch.cuda.is_bf16_supported(False) else "float16"
