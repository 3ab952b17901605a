"""What the pool and a decoder process say to each other, over a Unix socket.

Messages are pickles. Pixels travel beside them as the descriptor of a file in memory, so they are never copied.
"""

import ctypes
import mmap
import os
import pickle
import struct
import tempfile
import weakref
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from clipmill.clip import Planner, Span
from clipmill.settings.sources import DecodeSettings, SourceSettings

OPEN_VIDEOS = 4
"""How many videos a decoder process keeps open."""

_LENGTH = struct.Struct("!I")
_MFD_CLOEXEC = 1
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Setup:
    """The first message to a decoder process."""

    sources: SourceSettings
    decode: DecodeSettings
    read_anything: bool
    gpu: int | None = None  # the one that it decodes on


@dataclass(frozen=True)
class Call:
    """One span to decode. The reply is a Clip, a Split or the error to raise."""

    url: str
    span: Span
    planner: Planner
    batch: int | None = None
    allowed_files: frozenset[Path] = frozenset()


class Activity(Enum):
    """What a decoder process has begun to do. Each phase has its own time limit."""

    WAITING = auto()
    FETCHING = auto()
    DECODING = auto()


def pack(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(body)) + body


def take_pickle(received: bytearray) -> bytearray | None:
    """Remove the first message from what was received, if all of it is there."""
    if len(received) < _LENGTH.size:
        return None
    end = _LENGTH.size + _LENGTH.unpack_from(received)[0]
    if len(received) < end:
        return None
    body = received[_LENGTH.size : end]
    del received[:end]
    return body


def memory_file() -> BinaryIO:
    """A nameless file. Unlike /dev/shm it needs no mount, and a crash leaves nothing behind."""
    # Asked of the C library, since conda's builds of Python lack `os.memfd_create`.
    if not hasattr(_libc, "memfd_create"):
        return tempfile.TemporaryFile()
    if (descriptor := _libc.memfd_create(b"clipmill-frames", _MFD_CLOEXEC)) == -1:
        raise OSError(ctypes.get_errno(), "cannot make a file in memory for the frames")
    return os.fdopen(descriptor, "wb")


# Python's own mmap holds a descriptor for as long as the mapping lives, and hundreds of clips are in flight.
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


def map_bytes(descriptor: int) -> NDArray[np.uint8]:
    """The file's bytes. They are freed when the last view of the array is."""
    size = os.fstat(descriptor).st_size
    address = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, descriptor, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), f"cannot map {size} bytes of frames")
    array: NDArray[np.uint8] = np.asarray(_Mapping(address, size))
    return array


class _Mapping:
    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, False)}
        weakref.finalize(self, _libc.munmap, address, size).atexit = False
