"""Write a file so that it appears whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clipmill.errors import ConfigError


@contextmanager
def whole_file(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """A hidden file beside `path`, which takes its place if the block succeeds. It exists on entry."""
    if path.exists() and not path.is_file():
        raise ConfigError(f"cannot write {path}: it is a folder, a device or a pipe; give the name of a file")
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        partial.touch(mode, exist_ok=False)
        try:
            yield partial
            with partial.open("rb") as written:
                os.fsync(written.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror or error}") from None
