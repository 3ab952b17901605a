"""A model's small files: its configurations and its tokenizer, from a folder or the Hugging Face hub."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import structlog
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from clipmill.errors import ConfigError

log = structlog.get_logger()


@dataclass(frozen=True)
class ModelFiles:
    """Its methods may block. With `download` off, only a folder or the hub's cache is read."""

    model: str
    revision: str | None
    download: bool

    def find(self, name: str) -> Path | None:
        if Path(self.model).is_dir():
            path = Path(self.model, name)
            return path if path.is_file() else None
        try:
            return Path(hf_hub_download(self.model, name, revision=self.revision, local_files_only=not self.download))
        except Exception as error:  # the hub's client lets its HTTP library's errors through
            log.debug("model file not found", model=self.model, file=name, reason=str(error))
            return None

    def config(self, name: str = "config.json") -> dict[str, Any]:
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
        path = self.find("config.json")
        return path.parent.name if path and path.parent.parent.name == "snapshots" else self.revision
