"""Learn what planning needs about a model from its small files, without its weights and without torch."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import PurePath

import structlog
from tokenizers import Tokenizer

from clipmill.clip import Role
from clipmill.engines.files import ModelFiles
from clipmill.engines.markup import ends_in_open_thought
from clipmill.engines.plain_text import PlainText
from clipmill.engines.protocol import Model
from clipmill.engines.roles import without_prompts
from clipmill.engines.template import ChatTemplate
from clipmill.errors import ConfigError
from clipmill.families import FAMILIES, Family
from clipmill.families.recognise import images_of, recognise
from clipmill.settings.engine import EngineSettings

log = structlog.get_logger()

DEFAULT_CONTEXT = 16384
_THINKING_TOKENS = 4096
# Engines that can give a video its true times only for these families. Other models get timed images from them.
_VIDEO_ONLY_FOR = {"triton": (), "openvino": ("qwen3-vl",)}


def model_files(settings: EngineSettings, *, download: bool | None = None) -> ModelFiles:
    """By default the hub is asked only when the family is unknown, and never about a name that a server made up."""
    if download is None:
        download = settings.family is None and settings.base_url is None
    return ModelFiles(settings.model, settings.args.get("revision"), download)


def describe_model(settings: EngineSettings, files: ModelFiles | None = None) -> Model:
    """May block. Needs no file at all when the family is set, or plain from the model's name."""
    if settings.role in (Role.TRANSCRIBE, Role.EMBED):
        return without_prompts(settings, Role(settings.role))
    files = files or model_files(settings)
    try:
        files.folder()
    except ConfigError as absence:
        if not (settings.family or recognise(settings.model, {})):
            advice = f"set CLIPMILL_ENGINE__FAMILY to one of {', '.join(FAMILIES)}"
            raise ConfigError(f"{absence}. To go on without the model's files, {advice}") from None
        if files.download:
            log.warning("going on without the model's files", reason=str(absence))
        # A hub that did not give the first file would only keep us waiting for the others.
        files = model_files(settings, download=False)
    config, tokenizer = files.config(), files.tokenizer()
    longest = {**config, **config.get("text_config", {})}.get("max_position_embeddings", DEFAULT_CONTEXT)
    return Model(
        name=settings.model,
        revision=files.commit(),
        family=_family(settings, files),
        context_length=settings.args.get("max_model_len", min(longest, DEFAULT_CONTEXT)),
        count_tokens=_counter(tokenizer),
        has_tokenizer=tokenizer is not None,
        thinking_tokens=_THINKING_TOKENS if _always_thinks(files) else 0,
        no_top_logprobs="the openvino engine gives only the chosen token's" if settings.kind == "openvino" else None,
    )


def _always_thinks(files: ModelFiles) -> bool:
    try:
        return ends_in_open_thought(ChatTemplate(files).prompt("Hi"))
    except ConfigError:  # no template is at hand, or only transformers can render it
        return "thinking" in PurePath(files.model).name.casefold()


def _family(settings: EngineSettings, files: ModelFiles) -> Family:
    config = files.config()
    processor = files.config("processor_config.json")
    merged = config | files.config("preprocessor_config.json") | processor | processor.get("image_processor", {})
    name = settings.family or recognise(settings.model, config, merged.get("processor_class")) or "images"
    if name != "images" and name in _VIDEO_ONLY_FOR.get(settings.kind, FAMILIES):
        return FAMILIES[name]
    return images_of(settings.model, merged)


def _counter(tokenizer: Tokenizer | None) -> Callable[[str], int]:
    plain = PlainText(tokenizer)

    @lru_cache(maxsize=256)
    def count(text: str) -> int:
        text = plain(text)
        return len(tokenizer.encode(text, add_special_tokens=False)) if tokenizer else len(text.encode())

    return count
