"""A file on a server: the parts that were fetched ahead, and ranges of the rest."""

import asyncio
import errno
import hashlib
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import AsyncIterable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from typing import BinaryIO

from clipmill.errors import Code, StoreDown
from clipmill.storage.source import BLOCK, FetchAccount, fetch_error, random_fingerprint

HEAD = 2 * BLOCK


class ScratchFull(StoreDown):
    """The temporary folder cannot take a download, which is no fault of its host."""


def _scratch_error(error: OSError, needed: int) -> Exception:
    folder = tempfile.tempdir or "TMPDIR"
    with suppress(OSError):
        if error.errno == errno.ENOSPC and needed > (total := shutil.disk_usage(folder).total):
            return fetch_error(
                Code.VIDEO_TOO_LARGE,
                f"the video's server ignores range requests, and its {needed} bytes do not fit in {folder}, "
                f"which holds {total}; point TMPDIR at a larger disk",
            )
    return ScratchFull(f"cannot save a download of {needed} bytes in {folder}: {error.strerror}; make room in TMPDIR")


def _check_scratch(needed: int) -> None:
    """Raise ScratchFull unless the temporary folder can take so many bytes now."""
    try:
        with tempfile.TemporaryFile(buffering=0) as file:
            if shutil.disk_usage(tempfile.gettempdir()).free < needed:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            file.seek(needed - 1)
            file.write(b"\0")
    except OSError as error:
        raise _scratch_error(error, needed) from None


@dataclass(frozen=True)
class RangeResponse:
    chunks: AsyncIterable[bytes]
    size: int | None  # of the whole file; known for a range
    etag: str | None
    whole: bool = False  # the server ignored the range
    conditions: Mapping[str, str] = field(default_factory=dict)  # the headers that ask whether it has changed


Fetch = Callable[[int, int, Mapping[str, str]], AbstractAsyncContextManager[RangeResponse | None]]
"""Asks for the bytes from a start to an exclusive stop, and may get fewer. None: by these conditions, no change."""


class RemoteFile:
    """One version of a file. A download of more than `most_in_memory` bytes goes to the temporary folder."""

    def __init__(self, name: str, fetch: Fetch, most_in_memory: int) -> None:
        self.name = name
        self.fetch = fetch
        self.size = HEAD  # until the first reply says
        self.fingerprint = random_fingerprint()
        self.asked_at = time.time()
        self.downloaded_at: float | None = None  # if its server ignores ranges
        self.conditions: Mapping[str, str] = {}
        self._most_in_memory = most_in_memory
        self._version: tuple[str | None, int | None] | None = None
        self._parts: dict[int, bytearray] = {}  # by offset
        self._scratch: BinaryIO | None = None

    @property
    def held(self) -> int:
        """Its bytes in memory. A file in the temporary folder counts as the most, which bounds their number."""
        return self._most_in_memory if self._scratch else sum(map(len, self._parts.values()))

    async def begin(self, reply: RangeResponse, meter: FetchAccount) -> None:
        """Take the reply to a request for the head."""
        head = bytearray()
        await self._take(reply, head, 0, HEAD, meter)
        await self.prefetch(0, HEAD, meter, head)
        # Some servers derive the tag from the size and the second of writing, which an overwrite can keep.
        if reply.etag and not reply.etag.startswith("W/"):
            start = hashlib.sha256(await self.read(0, BLOCK, meter)).hexdigest()
            self.fingerprint = f"{self.name} {reply.etag} {self.size} {start}"

    async def prefetch(self, start: int, stop: int, meter: FetchAccount, begun: bytearray | None = None) -> None:
        data = await self._range(start, stop, meter, begun or bytearray())
        if self.downloaded_at is None:
            self._parts[start] = data

    async def read(self, start: int, stop: int, meter: FetchAccount) -> memoryview:
        """These bytes, or as many of them as lie in the same part."""
        if self._scratch:
            return memoryview(await asyncio.to_thread(os.pread, self._scratch.fileno(), stop - start, start))
        for offset, part in self._parts.items():
            if offset <= start < offset + len(part):
                return memoryview(part)[start - offset : stop - offset]
        data = await self._range(start, stop, meter, bytearray())
        # A server may stop serving ranges half way.
        return (
            memoryview(data)
            if self.downloaded_at is None or start >= self.size
            else await self.read(start, stop, meter)
        )

    async def _range(self, start: int, stop: int, meter: FetchAccount, data: bytearray) -> bytearray:
        while self.downloaded_at is None and (at := start + len(data)) < (end := min(stop, self.size)):
            async with meter.fetching(), self.fetch(at, end, {}) as reply:
                assert reply is not None
                await self._take(reply, data, at, end, meter)
        return data

    async def _take(self, reply: RangeResponse, data: bytearray, start: int, stop: int, meter: FetchAccount) -> None:
        self._version = self._version or (reply.etag, reply.size)
        if any(None not in pair and pair[0] != pair[1] for pair in zip(self._version, (reply.etag, reply.size))):  # noqa: B905
            raise fetch_error(Code.SOURCE_UNAVAILABLE, f"{self.name} changed while it was being read")
        if reply.whole or reply.size is None:
            await self._download(reply, meter)
            return
        self.size, before = reply.size, len(data)
        async for chunk in reply.chunks:
            meter.add(len(chunk))
            data += chunk
            if len(data) - before > stop - start:
                raise fetch_error(Code.SOURCE_UNAVAILABLE, f"{self.name} sent more than was asked for")
        if len(data) == before and start < self.size:
            raise fetch_error(Code.SOURCE_UNAVAILABLE, f"{self.name} sent an empty range")

    async def _download(self, reply: RangeResponse, meter: FetchAccount) -> None:
        meter.check(reply.size or 0)
        if reply.size and reply.size > self._most_in_memory:
            await asyncio.to_thread(_check_scratch, reply.size)
        data, size, scratch = bytearray(), 0, None
        async for chunk in reply.chunks:
            meter.add(len(chunk))
            data += chunk
            size += len(chunk)
            if len(data) > self._most_in_memory:
                scratch = await asyncio.to_thread(self._spill, data, scratch, reply.size or size)
        if scratch:
            await asyncio.to_thread(self._spill, data, scratch, size)
        self._parts, self._scratch, self.size = {0: data}, scratch, size
        self.downloaded_at, self.conditions = time.monotonic(), reply.conditions

    def _spill(self, data: bytearray, scratch: BinaryIO | None, needed: int) -> BinaryIO:
        try:
            if scratch is None:
                scratch = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, scratch.close)
            while data:
                del data[: scratch.write(data)]
        except OSError as error:
            if scratch:
                scratch.close()
            raise _scratch_error(error, needed) from None
        return scratch
