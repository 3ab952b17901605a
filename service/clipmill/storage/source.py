"""The bytes of one video, wherever they lie, and the account of fetching them."""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Protocol

from clipmill.errors import Code, JobError, Stage
from clipmill.settings.sources import SourceSettings

BLOCK = 128 << 10
CONNECT_SECONDS = 10
STALL_SECONDS = 30
FILE_URL = re.compile(r"\s*file:(?://([^/]*))?(/.*)", re.IGNORECASE | re.DOTALL)
_ORIGIN = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.-]*://[^/?#]*)")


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


def origin(url: str) -> str | None:
    """The scheme and authority of a remote file, or None for a local one."""
    found = _ORIGIN.match(url)
    return found[1] if found and not FILE_URL.fullmatch(url) else None


def random_fingerprint() -> str:
    return os.urandom(16).hex()


def fetch_error(code: Code, message: str) -> JobError:
    return JobError(code, Stage.FETCH, message)


class Throttled(JobError):
    """The server asks for fewer requests, which says nothing against the file."""

    seconds = 0.0  # by its Retry-After


class NoSuchHost(JobError):
    """The name servers say that the name does not exist."""


class NoSuchFile(JobError):
    """The file is missing from a bucket or a folder that is plainly there."""


class WebPage(JobError):
    """The server sent a page in place of the file, as one does for all files during maintenance or before a login."""


def status_error(status: int, message: str, seconds: float = 0, *, throttled: bool = False) -> JobError:
    """The error for an HTTP status that brings no video. `seconds` is its Retry-After."""
    code = code_of_status(status)
    if code is not Code.SOURCE_UNAVAILABLE or not (throttled or seconds or status == 429):
        return fetch_error(code, message)
    error = Throttled(code, Stage.FETCH, message)
    error.seconds = seconds
    return error


def code_of_status(status: int) -> Code:
    """What an HTTP status that brings no video means for the job."""
    if status >= 500 or status in (408, 425, 429):
        return Code.SOURCE_UNAVAILABLE
    return Code.SOURCE_NOT_FOUND if status in (404, 410) else Code.SOURCE_DENIED


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that a reply asks us to wait, given as a number or as a date. 0 if it does not ask."""
    if (value := headers.get("Retry-After", "")).isdecimal():
        return float(value)
    try:
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return 0


@dataclass
class FetchAccount:
    """The time and bytes that one clip has spent on the network, held to their limits."""

    settings: SourceSettings
    seconds: float = 0
    bytes: int = 0
    _timing: bool = False
    _limit_from: float = 0

    def restart_limit(self) -> None:
        self._limit_from = self.seconds

    @asynccontextmanager
    async def fetching(self) -> AsyncIterator[None]:
        if self._timing:
            yield
            return
        began, limit, self._timing = time.monotonic(), self.settings.timeout_seconds, True
        try:
            async with asyncio.timeout(self._limit_from + limit - self.seconds):
                yield
        except TimeoutError:
            message = f"fetching took more than {limit:g} s; check the server, or raise sources.timeout_seconds"
            raise fetch_error(Code.SOURCE_UNAVAILABLE, message) from None
        finally:
            self.seconds, self._timing = self.seconds + time.monotonic() - began, False

    def check(self, count: int) -> None:
        """Refuse if so many more bytes would pass the limit."""
        if self.bytes + count > (most := self.settings.max_read_bytes):
            message = (
                f"the clip needs more than {most} bytes to be fetched; shorten it, or raise sources.max_read_bytes"
            )
            raise fetch_error(Code.VIDEO_TOO_LARGE, message)

    def add(self, count: int) -> None:
        self.check(count)
        self.bytes += count
