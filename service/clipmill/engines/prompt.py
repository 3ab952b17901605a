"""Lay a request out with the model's own chat template and processor."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from PIL import Image
from tokenizers import Tokenizer

from clipmill.clip import Clip, Request
from clipmill.engines.describe import describe_model, model_files
from clipmill.engines.plain_text import PlainText
from clipmill.engines.protocol import check_fits
from clipmill.errors import ConfigError
from clipmill.families import Layout, fill_last_group, message_content
from clipmill.settings.engine import EngineSettings

_TEXT = "\0text\0"  # stands for the request's text, which so never passes through the template


@dataclass(frozen=True)
class RenderedPrompt:
    """A prompt as the model reads it, with a placeholder for each token of the frames."""

    text: str
    tokens: int


class Prompter:
    """A prompt is a head, which ends with the frames and which all of a clip's requests share, and a tail.

    Constructing one blocks, and needs transformers.
    """

    def __init__(self, settings: EngineSettings, *, download: bool = True) -> None:
        files = model_files(settings, download=download)
        files.folder()  # says why a model is absent, before the slow import
        from transformers import AutoProcessor

        self.config = files.config()
        self.model = describe_model(settings, files)
        try:
            self.processor = AutoProcessor.from_pretrained(
                settings.model,
                revision=files.revision,
                local_files_only=not download,
                trust_remote_code=settings.args.get("trust_remote_code", settings.args.get("trust-remote-code", False)),
            )
        except (ImportError, OSError, ValueError) as error:
            raise ConfigError(f"cannot load the processor of the model {settings.model!r}: {error}") from None
        if not hasattr(self.processor, "image_processor"):
            raise ConfigError(f"the model {settings.model!r} takes no images or video; choose a vision-language model")
        # A copy, since transformers reconfigures its own on each call, which threads cannot share.
        self.tokenizer = Tokenizer.from_str(self.processor.tokenizer.backend_tokenizer.to_str())
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self._plain = PlainText(self.tokenizer)
        self.encode = lru_cache(maxsize=256)(self._encode)

    def frames(self, clip: Clip) -> tuple[Clip, Layout]:
        clip = fill_last_group(clip, self.model.family)
        return clip, self.model.family.layout(clip)

    def head(self, layout: Layout) -> str:
        """With one placeholder for the video, or for each image."""
        head = self._around_text(layout)[0]
        for old, new in layout.replacements.items():
            head = head.replace(old, new)
        return head

    def tail(self, request: Request) -> tuple[int, ...]:
        """Without a clip, this is the whole prompt."""
        # What follows the text does not depend on what precedes it.
        before, after = self._around_text(Layout([]))
        return self.encode(("" if request.clip else before) + self._plain(request.text) + after)

    def process(self, clip: Clip) -> Any:
        """The head as transformers' models take it: `input_ids` and pixels."""
        clip, layout = self.frames(clip)
        media: dict[str, Any] = (
            {"images": [[Image.fromarray(frame) for frame in clip.pixels]]}
            if layout.video_metadata is None
            else {"videos": [clip.pixels], "video_metadata": [dict(layout.video_metadata)]}
        )
        return self.processor(
            text=[self.head(layout)], add_special_tokens=False, return_tensors="pt", **media, **layout.processor_options
        )

    def render(self, request: Request) -> RenderedPrompt:
        ids = [*(self.process(request.clip)["input_ids"][0].tolist() if request.clip else ()), *self.tail(request)]
        return RenderedPrompt(self.tokenizer.decode(ids, skip_special_tokens=False), len(ids))

    def check_fits(self, prompt_tokens: int, request: Request) -> None:
        check_fits(self.model, prompt_tokens, request)

    def _around_text(self, layout: Layout) -> list[str]:
        messages = [{"role": "user", "content": message_content(self.model.family, layout, _TEXT)}]
        prompt: str = self.processor.tokenizer.apply_chat_template(
            messages,
            chat_template=getattr(self.processor, "chat_template", None),
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        )
        return prompt.split(_TEXT)

    def _encode(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False).ids)
