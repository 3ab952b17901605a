"""The bytes of one video, wherever they lie, and the account of fetching them."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from clipmill.errors import Code, JobError, Stage

CONNECT_SECONDS = 10
STALL_SECONDS = 30


class ByteSource(Protocol):
    @property
    def fingerprint(self) -> str:
        """Equal only for the same content. It is random where that cannot be known."""

    @property
    def size(self) -> int: ...

    def read(self, offset: int, count: int) -> bytes:
        """Up to `count` bytes, and none only at the end. May block, and raise JobError or StoreDown."""

    def expect(self, start: int, stop: int) -> None:
        """A hint that these bytes will be read, so that they can be fetched together."""

    def close(self) -> None: ...


def random_fingerprint() -> str:
    return os.urandom(16).hex()


def fetch_error(code: Code, message: str) -> JobError:
    return JobError(code, Stage.FETCH, message)


def code_of_status(status: int) -> Code:
    """What an HTTP status that brings no video means for the job."""
    if status >= 500 or status in (408, 425, 429):
        return Code.SOURCE_UNAVAILABLE
    return Code.SOURCE_NOT_FOUND if status in (404, 410) else Code.SOURCE_DENIED


class Meter:
    """The time and bytes that one call has spent on the network."""

    def __init__(self, max_bytes: int, announce: Callable[[bool], None] = lambda _: None) -> None:
        self._max_bytes = max_bytes
        self._announce = announce
        self.reset()

    def reset(self) -> None:
        self.seconds = 0.0
        self.bytes = 0

    @contextmanager
    def fetching(self) -> Iterator[None]:
        began = time.monotonic()
        self._announce(True)
        try:
            yield
        finally:
            self.seconds += time.monotonic() - began
            self._announce(False)

    def check(self, count: int) -> None:
        """Refuse if so many more bytes would pass the limit."""
        if self.bytes + count > self._max_bytes:
            message = f"the clip needs more than {self._max_bytes} bytes to be fetched (sources.max_read_bytes)"
            raise fetch_error(Code.VIDEO_TOO_LARGE, message)

    def add(self, count: int) -> None:
        self.check(count)
        self.bytes += count
