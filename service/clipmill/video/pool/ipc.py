"""What the pool and a decoder process say to each other. They take turns, so one file in memory carries it all."""

import ctypes
import os
import pickle
import socket
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from clipmill.settings.sources import DecodeSettings
from clipmill.video.fallback import Fallback

OPEN_VIDEOS = 4
"""How many videos a decoder process keeps open."""

_MFD_CLOEXEC = 1


@dataclass(frozen=True)
class Setup:
    """The first message to a decoder process."""

    local_roots: list[Path] | None  # None lets it read any file
    decode: DecodeSettings
    gpu: int | None = None  # the one that it decodes on


@dataclass(frozen=True)
class Call:
    """Work to do on one video. The decoder asks for any number of ranges, and then replies."""

    url: str
    work: Callable[[Any], object]
    batch: int | None = None
    allowed_files: frozenset[Path] = frozenset()
    remote: tuple[str, int] | None = None  # the fingerprint and size of a file that the pool reads for it


class RangeRequest(NamedTuple):
    """The pool answers with the bytes, or with the error to raise."""

    start: int
    stop: int


@dataclass
class Reply:
    value: Any = None
    error: Exception | None = None
    traceback: str | None = None  # of an internal error
    seconds: float = 0
    fallbacks: tuple[Fallback, ...] = ()


class Channel:
    """A message is pickled into the file, and a byte on the socket tells the other side to read it."""

    def __init__(self, peer: socket.socket, file: int) -> None:
        self.socket = peer
        self.file = file
        weakref.finalize(self, os.close, file)  # not sooner: a thread may still be copying

    def send(self, message: object) -> None:
        with open(self.file, "wb", closefd=False) as file:
            file.seek(0)
            pickle.dump(message, file, pickle.HIGHEST_PROTOCOL)
        self.socket.send(b"\0")

    def load(self) -> Any:
        """The message, once its byte has been received."""
        with open(self.file, "rb", closefd=False) as file:
            file.seek(0)
            message = pickle.load(file)
        os.ftruncate(self.file, 0)
        return message


def memory_file() -> int:
    """A nameless file's descriptor. Unlike /dev/shm it needs no mount, and a crash leaves nothing behind."""
    # Asked of the C library, since conda's builds of Python lack `os.memfd_create`.
    libc = ctypes.CDLL(None, use_errno=True)
    if not hasattr(libc, "memfd_create"):
        with tempfile.TemporaryFile() as file:
            return os.dup(file.fileno())
    if (descriptor := int(libc.memfd_create(b"clipmill-decoder", _MFD_CLOEXEC))) == -1:
        raise OSError(ctypes.get_errno(), "cannot make a file in memory for a decoder")
    return descriptor
