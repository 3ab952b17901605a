"""Build a URL from a row's cells, as `--url-template` says."""

import re
import string
from collections.abc import Callable
from urllib.parse import quote, unquote_plus

from clipmill.errors import ConfigError
from clipmill.manifests.cells import is_missing, trimmed
from clipmill.manifests.row import invalid_row
from clipmill.redact import redact_url

_FORMS = re.compile(r"|unquote|0?\d{0,2}d|\.\df|\.[1-9]\d?")


class UrlTemplate:
    """Only the syntax is that of `str.format`: a name is a column or a path, whatever characters it holds."""

    def __init__(self, text: str) -> None:
        try:
            self._parts = list(string.Formatter().parse(text))
            for _, name, form, conversion in self._parts:
                if name == "" or conversion or not _FORMS.fullmatch(form or ""):
                    raise ValueError("write {column}, {column:06d}, {column:.3f}, {column:.11} or {column:unquote}")
        except ValueError as error:
            raise ConfigError(f"--url-template {redact_url(text)}: {error}") from None
        self.names = [name for _, name, _, _ in self._parts if name]
        self._on_the_web = text.lower().startswith(("http://", "https://"))

    def fill(self, value_of: Callable[[str], object]) -> str:
        """Raises JobError."""
        return "".join(
            text + (self._written(name, value_of(name), form or "") if name else "")
            for text, name, form, _ in self._parts
        )

    def _written(self, name: str, value: object, form: str) -> str:
        if is_missing(value) or isinstance(value, list | dict) or not trimmed(str(value)):
            raise invalid_row(f"--url-template needs one value of {name!r}, and this row has none or several")
        # pandas turns a column of whole numbers into floats.
        text = trimmed(str(int(value) if isinstance(value, float) and value.is_integer() else value))
        try:
            if form == "unquote":
                text = unquote_plus(text)
            elif form.endswith(("d", "f")):
                text = format(int(text.removesuffix(".0")) if form.endswith("d") else float(text), form)
            else:
                text = format(text, form)
        except ValueError:
            raise invalid_row(f"{name} is {redact_url(text)[:60]!r}, which does not fit {{{name}:{form}}}") from None
        return quote(text, safe="/%:", errors="surrogateescape") if self._on_the_web else text
