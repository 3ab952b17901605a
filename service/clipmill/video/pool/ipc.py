"""What the pool and a decoder process say to each other. They take turns, and talk through files in memory."""

import ctypes
import mmap
import os
import pickle
import resource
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
_MAPPED_BYTES = 128 << 10
_MOST_MAPPED = 16
_libc = ctypes.CDLL(None, use_errno=True)
_mappings = weakref.WeakSet[mmap.mmap]()


@dataclass(frozen=True)
class Setup:
    """The first message to a decoder process."""

    local_roots: list[Path] | None  # None lets it read any file
    decode: DecodeSettings
    gpu: int | None = None  # the one that it decodes on


@dataclass(frozen=True)
class Call:
    """Work to do on one video. The decoder asks for any number of ranges, and then replies."""

    url: str  # of a remote file, only a hash of it
    work: Callable[[Any], object]
    batch: int | None = None
    allowed_files: frozenset[Path] = frozenset()
    remote: tuple[str, int] | None = None  # the fingerprint and size of a file that the pool reads for it


class RangeRequest(NamedTuple):
    """The pool answers with the bytes, or with the error to raise."""

    start: int
    stop: int


class Heartbeat(NamedTuple):
    """The work is getting on. The pool answers with None."""

    done: float


@dataclass
class Reply:
    value: Any = None
    error: Exception | None = None
    traceback: str | None = None  # of an internal error
    seconds: float = 0
    fallbacks: tuple[Fallback, ...] = ()


class Channel:
    """A message is pickled into the file, and a byte on the socket tells the other side to read it.

    Large buffers, such as frames, go with that byte as files of their own, which the receiver maps and need not copy.
    """

    def __init__(self, peer: socket.socket, file: int) -> None:
        self.socket = peer
        self.file = file
        weakref.finalize(self, os.close, file)  # not sooner: a thread may still be copying

    def send(self, message: object) -> None:
        descriptors: list[int] = []

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _MAPPED_BYTES or len(descriptors) == _MOST_MAPPED:
                return True
            descriptors.append(memory_file())
            with open(descriptors[-1], "wb", closefd=False) as file:
                file.write(buffer.raw())
            return False

        try:
            body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL, buffer_callback=stays_in_pickle)
            os.ftruncate(self.file, os.pwrite(self.file, body, 0))
            socket.send_fds(self.socket, [b"\0"], descriptors)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def receive(self) -> Any:
        signal, descriptors, flags, _ = socket.recv_fds(self.socket, 1, _MOST_MAPPED)
        try:
            if not signal:
                raise EOFError
            if flags & socket.MSG_CTRUNC:
                raise OSError(
                    "the frames did not arrive, since this process has too many open files; raise `ulimit -n`"
                )
            return pickle.loads(
                os.pread(self.file, os.fstat(self.file).st_size, 0), buffers=map(_contents, descriptors)
            )
        finally:
            for descriptor in descriptors:
                os.close(descriptor)


def _contents(descriptor: int) -> mmap.mmap | bytearray:
    mapping = mmap.mmap(descriptor, 0)
    # Each mapping holds a descriptor, and hundreds of clips are in flight.
    if len(_mappings) >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4:
        return bytearray(mapping)
    _mappings.add(mapping)
    return mapping


def memory_file() -> int:
    """A nameless file's descriptor. Unlike /dev/shm it needs no mount, and a crash leaves nothing behind."""
    # Asked of the C library, since conda's builds of Python lack `os.memfd_create`.
    if not hasattr(_libc, "memfd_create"):
        with tempfile.TemporaryFile() as file:
            return os.dup(file.fileno())
    if (descriptor := int(_libc.memfd_create(b"clipmill-decoder", _MFD_CLOEXEC))) == -1:
        raise OSError(ctypes.get_errno(), "cannot make a file in memory for a decoder")
    return descriptor
