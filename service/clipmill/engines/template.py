"""A model's chat template, for a server that takes a finished prompt. It needs no transformers."""

from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from clipmill.engines.files import ModelFiles
from clipmill.errors import ConfigError


def template_source(files: ModelFiles) -> str | None:
    source = files.text("chat_template.jinja") or (
        files.config("tokenizer_config.json") | files.config("chat_template.json")
    ).get("chat_template")
    return source if isinstance(source, str) else None


class ChatTemplate:
    """Constructing one blocks. Templates are rendered with the options and names that transformers gives them."""

    def __init__(self, files: ModelFiles) -> None:
        self._model = files.model
        config = files.config("tokenizer_config.json")
        self._tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in config.items()
            if name.endswith("_token")
        }
        if (source := template_source(files)) is None:
            raise ConfigError(
                f"no chat template was found for the model {files.model!r}: set CLIPMILL_ENGINE__MODEL to its "
                "Hugging Face name, or to a folder with its files (the weights are not needed)"
            )
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            self._template = environment.from_string(source, {"raise_exception": self._refuse})
        except jinja2.TemplateError as error:
            self._refuse(error)

    def prompt(self, content: str | list[dict[str, str]]) -> str:
        """One message from the user, and the start of the answer."""
        messages = [{"role": "user", "content": content}]
        try:
            return self._template.render(
                messages=messages, add_generation_prompt=True, enable_thinking=False, **self._tokens
            )
        except (jinja2.TemplateError, TypeError) as error:
            self._refuse(error)

    def _refuse(self, reason: Any) -> NoReturn:
        raise ConfigError(f"the chat template of {self._model!r} cannot lay out a message with images: {reason}")
