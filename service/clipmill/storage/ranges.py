"""A remote file as a decoder sees it: read in blocks, and only where FFmpeg looks."""

from collections.abc import Callable

from cachetools import LRUCache

from clipmill.storage.source import BLOCK

_CACHED_BLOCKS = (64 << 20) // BLOCK
_MOST_BLOCKS_AT_ONCE = (16 << 20) // BLOCK

ReadRange = Callable[[int, int], bytes]
"""The bytes from a start to an exclusive stop, or at least their first block."""


class RangeReader:
    def __init__(self, fingerprint: str, size: int, read_range: ReadRange) -> None:
        self.fingerprint = fingerprint
        self.size = size
        self._read_range = read_range
        self._blocks: LRUCache[int, bytes] = LRUCache(_CACHED_BLOCKS)
        self._expected = self._streak = range(0)  # blocks

    def expect(self, start: int, stop: int) -> None:
        self._expected = range(start // BLOCK, stop // BLOCK + 1)

    def read(self, offset: int, count: int) -> bytes:
        data = b""
        stop = min(offset + count, self.size)
        while offset < stop:
            block, within = divmod(offset, BLOCK)
            if block not in self._blocks:
                self._load(block)
            piece = self._blocks[block][within : within + stop - offset]
            data, offset = data + piece, offset + len(piece)
        return data

    def _load(self, block: int) -> None:
        """Fetch all that is expected. Beyond that, read further ahead the longer the reading has gone straight on."""
        since = self._streak.start if block == self._streak.stop else block
        count = self._expected.stop - block if block in self._expected else max((block - since) // 4, 2)
        stop = block + min(count, _MOST_BLOCKS_AT_ONCE)
        stop = next((cached for cached in range(block, stop) if cached in self._blocks), stop)
        data = memoryview(self._read_range(block * BLOCK, min(stop * BLOCK, self.size)))
        for stop, at in enumerate(range(0, len(data), BLOCK), block + 1):
            self._blocks[stop - 1] = bytes(data[at : at + BLOCK])
        self._streak = range(stop if block in self._expected else since, stop)

    def close(self) -> None:
        self._blocks.clear()
