"""A file on a server, read in ranges and only where FFmpeg looks."""

import hashlib
import os
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import BinaryIO

from clipmill.errors import Code
from clipmill.storage.source import Meter, fetch_error, random_fingerprint

_BLOCK = 128 << 10
_CACHED_BLOCKS = (64 << 20) // _BLOCK
_MOST_BLOCKS_AT_ONCE = (16 << 20) // _BLOCK


@dataclass(frozen=True)
class Reply:
    chunks: Iterable[bytes]
    size: int | None  # of the whole file; known for a range
    etag: str | None
    whole: bool = False  # the server ignored the range


Fetch = Callable[[int, int], AbstractContextManager[Reply]]
"""Asks for the bytes from a start to an exclusive stop. The reply may be shorter."""


class RemoteFile:
    """A server that ignores ranges has its file downloaded to the temporary folder."""

    def __init__(self, name: str, fetch: Fetch, meter: Meter) -> None:
        self._name = name
        self._fetch = fetch
        self._meter = meter
        self._blocks: OrderedDict[int, bytes] = OrderedDict()
        self._download: BinaryIO | None = None
        self._version: tuple[str | None, int | None] | None = None
        self._expected = self._streak = range(0)  # blocks
        self.size = 2 * _BLOCK  # until the first reply says
        self._load(0, 2)
        etag, _ = self._version or (None, None)
        # Some servers derive the tag from the size and the second of writing, which an overwrite can keep.
        start = hashlib.sha256(self.read(0, _BLOCK)).hexdigest()
        trusted = etag and not etag.startswith("W/")
        self.fingerprint = f"{name} {etag} {self.size} {start}" if trusted else random_fingerprint()

    def expect(self, start: int, stop: int) -> None:
        self._expected = range(start // _BLOCK, stop // _BLOCK + 1)

    def read(self, offset: int, count: int) -> bytes:
        data = b""
        stop = min(offset + count, self.size)
        while offset < stop:
            block, within = divmod(offset, _BLOCK)
            if self._download is None and block not in self._blocks:
                self._load(block, self._stop_for(block))
            if self._download is not None:
                return data + os.pread(self._download.fileno(), stop - offset, offset)
            self._blocks.move_to_end(block)
            piece = self._blocks[block][within : within + stop - offset]
            data, offset = data + piece, offset + len(piece)
        return data

    def _stop_for(self, block: int) -> int:
        """Fetch all that is expected. Beyond that, read further ahead the longer the reading has gone straight on."""
        since = self._streak.start if block == self._streak.stop else block
        count = self._expected.stop - block if block in self._expected else max((block - since) // 4, 2)
        stop = block + min(count, _MOST_BLOCKS_AT_ONCE)
        stop = next((cached for cached in range(block, stop) if cached in self._blocks), stop)
        self._streak = range(stop if block in self._expected else since, stop)
        return stop

    def _load(self, first: int, stop: int) -> None:
        start, data = first * _BLOCK, bytearray()
        with self._meter.fetching():
            while (at := start + len(data)) < (end := min(stop * _BLOCK, self.size)):
                with self._fetch(at, end) as reply:
                    self._check_version(reply)
                    if reply.whole or reply.size is None:
                        self._download_all(reply)
                        return
                    self.size = reply.size
                    for chunk in reply.chunks:
                        self._meter.add(len(chunk))
                        data += chunk
                        if start + len(data) > end:
                            raise fetch_error(Code.SOURCE_UNAVAILABLE, f"{self._name} sent more than was asked for")
                if start + len(data) == at < self.size:
                    raise fetch_error(Code.SOURCE_UNAVAILABLE, f"{self._name} sent an empty range")
        for at in range(0, len(data), _BLOCK):
            self._blocks[first + at // _BLOCK] = bytes(memoryview(data)[at : at + _BLOCK])
        while len(self._blocks) > _CACHED_BLOCKS:
            self._blocks.popitem(last=False)

    def _check_version(self, reply: Reply) -> None:
        self._version = self._version or (reply.etag, reply.size)
        if any(None not in pair and pair[0] != pair[1] for pair in zip(self._version, (reply.etag, reply.size))):  # noqa: B905
            raise fetch_error(Code.SOURCE_UNAVAILABLE, f"{self._name} changed while it was being read")

    def _download_all(self, reply: Reply) -> None:
        self._meter.check(reply.size or 0)
        file = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            for chunk in reply.chunks:
                self._meter.add(len(chunk))
                file.write(chunk)
            file.flush()
        except OSError as error:
            message = (
                f"{self._name} serves no ranges, and saving it in {tempfile.gettempdir()} failed: {error.strerror}"
            )
            raise fetch_error(Code.SOURCE_UNAVAILABLE, message) from None
        self._download, self.size = file, file.tell()

    def close(self) -> None:
        self._blocks.clear()
        if self._download is not None:
            self._download.close()
