"""The template of `--text`, such as `{caption} Camera: {metadata.camera}`."""

import json
import string
from typing import Any

from clipmill.errors import ConfigError
from clipmill.schema.timed import is_timed


class TextTemplate:
    def __init__(self, text: str) -> None:
        try:
            parts = [*string.Formatter().parse(text)]
            if any(path is not None and (not path.strip() or form or kind) for _, path, form, kind in parts):
                raise ValueError("only a path may stand in braces")
        except ValueError as error:
            raise ConfigError(
                f"--text {text!r}: {error}; write paths as in {{tag.primary_category}}, and a brace as {{{{ or }}}}"
            ) from None
        self._parts = [(words, path and path.strip()) for words, path, _, _ in parts]
        self.paths = [path for _, path in self._parts if path]

    def fill(self, row: dict[str, Any]) -> str:
        """The row must have a value at each path. Braces in a value are only text."""
        return "".join(words + (_text(_value(row, path)) if path else "") for words, path in self._parts)


def template_of(text: str | None) -> TextTemplate | None:
    """None for a task's bare name."""
    return TextTemplate(text) if text and {"{", "}"} & set(text) else None


def _value(value: Any, path: str) -> Any:
    for step in path.split("."):
        if isinstance(value, list) and int(step) >= len(value):  # the clip was cut without that timed text
            return ""
        value = value[int(step) if isinstance(value, list) else step]
    return value


def _text(value: Any) -> str:
    if is_timed(value):
        return " ".join(each["text"] for each in value)
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
