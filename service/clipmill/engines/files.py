"""A model's small files: its configurations and its tokenizer, from a folder or the Hugging Face hub."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import structlog
from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from tokenizers import Tokenizer

from clipmill.engines.absence import folder_error, hub_error
from clipmill.errors import ConfigError

log = structlog.get_logger()

_CONFIG = "config.json"


@dataclass(frozen=True)
class ModelFiles:
    """Its methods may block. With `download` off, only a folder or the hub's cache is read."""

    model: str
    revision: str | None
    download: bool

    def folder(self, *, answer_seconds: float | None = None) -> Path:
        """The folder that was named, or the one in the hub's cache. Raises ConfigError with why there is none.

        The hub's client retries for over 20 s. With `answer_seconds`, a hub that does not answer is asked only once.
        """
        path = Path(self.model)
        if path.exists() or self.model.startswith(("/", ".", "~")):
            if not (path / _CONFIG).is_file():
                raise folder_error(path)
            return path
        try:
            if answer_seconds and not try_to_load_from_cache(self.model, _CONFIG, revision=self.revision):
                get_hf_file_metadata(hf_hub_url(self.model, _CONFIG, revision=self.revision), timeout=answer_seconds)
            return self._from_hub(_CONFIG).parent
        except Exception as error:  # the hub's client lets its HTTP library's errors through
            raise hub_error(self.model, self.revision, error, asked=self.download) from None

    def find(self, name: str) -> Path | None:
        if Path(self.model).is_dir():
            path = Path(self.model, name)
            return path if path.is_file() else None
        try:
            return self._from_hub(name)
        except Exception as error:  # as in `folder`
            log.debug("model file not found", model=self.model, file=name, reason=str(error))
            return None

    def config(self, name: str = _CONFIG) -> dict[str, Any]:
        """Empty if there is no such file."""
        if (path := self.find(name)) is None:
            return {}
        try:
            return dict(json.loads(path.read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            raise ConfigError(f"{path} is not a JSON object ({error}); download the model again") from None

    def text(self, name: str) -> str | None:
        if (path := self.find(name)) is None:
            return None
        try:
            return path.read_text("utf-8-sig")
        except (OSError, ValueError) as error:
            raise ConfigError(f"{path} is not UTF-8 text ({error}); download the model again") from None

    def tokenizer(self) -> Tokenizer | None:
        if (path := self.find("tokenizer.json")) is None:
            return None
        try:
            tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises nothing more specific
            raise ConfigError(f"{path} is not a tokenizer ({error}); download the model again") from None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    def commit(self) -> str | None:
        """The hub's commit, which names the folder of its cache."""
        path = self.find(_CONFIG)
        return path.parent.name if path and path.parent.parent.name == "snapshots" else self.revision

    def _from_hub(self, name: str) -> Path:
        return Path(hf_hub_download(self.model, name, revision=self.revision, local_files_only=not self.download))
