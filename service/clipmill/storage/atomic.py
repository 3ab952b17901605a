"""Write a file so that it appears whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from clipmill.errors import ConfigError

_NAME_CHARACTERS = 58  # so that the hidden file's name stays within 255 bytes


@contextmanager
def whole_file(path: Path, mode: int = 0o666, *, overwrite: bool = True) -> Iterator[Path]:
    """A hidden file beside `path`, which takes its place if the block succeeds. It exists on entry.

    Without `overwrite`, a file that is there by then stays as it is.
    """
    try:
        if path.exists() and not path.is_file():
            raise ConfigError(f"cannot write {path}: it is a folder, a device or a pipe; give the name of a file")
        partial = path.with_name(f".{path.name[:_NAME_CHARACTERS]}.{secrets.token_hex(4)}.partial")
        partial.touch(mode, exist_ok=False)
        try:
            yield partial
            _sync(partial)
            if overwrite or not _linked(partial, path):
                partial.replace(path)
            with suppress(OSError):  # Not every file system can sync a folder.
                _sync(path.parent)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror or error}") from None


def _linked(partial: Path, path: Path) -> bool:
    """Whether `path` now exists. A mounted bucket, for one, has no hard links."""
    with suppress(OSError):
        path.hardlink_to(partial)
    return path.exists()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
