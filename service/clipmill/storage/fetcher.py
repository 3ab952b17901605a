"""Fetch remote files ahead of the decoders: once for all their clips, and within a bound on memory."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from cachetools import TTLCache

from clipmill.concurrency import Capacity
from clipmill.redact import redact_url
from clipmill.settings.sources import SourceSettings
from clipmill.storage.remote import HEAD, Fetch, RemoteFile
from clipmill.storage.source import BLOCK, FetchAccount, origin

if TYPE_CHECKING:
    from clipmill.storage.stores import Stores
    from clipmill.storage.web import Web

_KEPT_SECONDS = 60


@dataclass(frozen=True)
class Fetched:
    """One clip's use of a remote file."""

    file: RemoteFile
    meter: FetchAccount


@dataclass(eq=False)
class _Prefetch:
    """A URL's fetch, shared by the clips that are in flight."""

    batch: int | None
    meter: FetchAccount
    memory: tuple[Capacity, Capacity]  # its host's, and all hosts'
    task: asyncio.Task[RemoteFile] = field(init=False)
    reserved: list[tuple[Capacity, int]] = field(default_factory=list)
    users: int = 0

    async def reserve(self, size: int) -> None:
        """It replaces an earlier reservation: fetches that each held one while they waited for more would deadlock."""
        self.give_back()
        for capacity in self.memory:
            await capacity.take(size)
            self.reserved.append((capacity, size))

    def give_back(self, _: object = None) -> None:
        while self.reserved:
            capacity, size = self.reserved.pop()
            capacity.give_back(size)

    @property
    def file(self) -> RemoteFile | None:
        task = self.task
        return task.result() if task.done() and not task.cancelled() and not task.exception() else None

    def is_current(self, batch: int | None, submitted_at: float) -> bool:
        """Whether a clip of this batch may use the file without asking whether it has changed."""
        if (file := self.file) is None:
            return not self.task.done()
        if batch is not None and self.batch is not None and batch <= self.batch:
            return True
        # Without ranges, asking may cost a whole download, so one that began after the job was sent will do.
        recent = file.downloaded_at is not None and time.monotonic() - file.downloaded_at < _KEPT_SECONDS
        return recent and submitted_at <= file.asked_at and bool(self.users or not file.conditions)


class Fetcher:
    """A quarter of the memory keeps files that were just used. Of the rest, one host may take half."""

    def __init__(self, settings: SourceSettings, read_anything: bool) -> None:
        self._settings = settings
        self._read_anything = read_anything
        quarter = settings.max_prefetch_bytes // 4
        self._largest = max(min(4 * settings.short_file_bytes, quarter), HEAD)
        self.memory = Capacity(3 * quarter)
        self._host_memory = WeakValueDictionary[str | None, Capacity]()
        self._in_use: dict[str, _Prefetch] = {}
        self._kept: TTLCache[str, _Prefetch] = TTLCache(
            quarter, _KEPT_SECONDS, getsizeof=lambda kept: max(kept.task.result().held, BLOCK)
        )

    @asynccontextmanager
    async def open(
        self, url: str, batch: int | None, *, whole: bool, submitted_at: float = math.inf
    ) -> AsyncIterator[Fetched]:
        """Raises JobError or StoreDown. `whole` says that all of the file will be read."""
        began = time.monotonic()
        prefetch = self._in_use.get(url) or self._kept.pop(url, None)
        current = prefetch is not None and prefetch.is_current(batch, submitted_at)
        if not (prefetch and prefetch.users and current):
            prefetch = self._in_use[url] = self._start(url, batch, whole, prefetch, current)
        prefetch.users += 1
        try:
            file = await asyncio.shield(prefetch.task)
            yield Fetched(file, replace(prefetch.meter, seconds=min(prefetch.meter.seconds, time.monotonic() - began)))
        finally:
            prefetch.users -= 1
            if not prefetch.users:
                self._release(url, prefetch)

    async def peek(self, url: str) -> None:
        """Read a file's first block from its server, whatever is kept. Raises JobError or StoreDown."""
        async with self._fetch_for(url)(0, BLOCK, {}) as reply:
            assert reply is not None
            received = 0
            async for chunk in reply.chunks:
                if (received := received + len(chunk)) > BLOCK:
                    break

    def _start(self, url: str, batch: int | None, whole: bool, last: _Prefetch | None, current: bool) -> _Prefetch:
        host = self._host_memory.setdefault(origin(url), Capacity(self.memory.limit // 2))
        prefetch = _Prefetch(batch, FetchAccount(self._settings), (host, self.memory))
        known = last.file if last else None
        if last and known and current:
            prefetch.batch, work = last.batch, self._reuse(known, prefetch)
        else:
            work = self._fetch(url, whole, known, prefetch)
        prefetch.task = asyncio.create_task(work)
        return prefetch

    def _release(self, url: str, prefetch: _Prefetch) -> None:
        prefetch.task.cancel()
        prefetch.task.add_done_callback(prefetch.give_back)
        if self._in_use.get(url) is prefetch:
            del self._in_use[url]
            if prefetch.file:
                with suppress(ValueError):  # too large to keep
                    self._kept[url] = prefetch
                asyncio.get_running_loop().call_later(_KEPT_SECONDS + 1, self._kept.expire)

    async def _reuse(self, known: RemoteFile, prefetch: _Prefetch) -> RemoteFile:
        if not prefetch.reserved:
            await prefetch.reserve(known.held)
        return known

    async def _fetch(self, url: str, whole: bool, known: RemoteFile | None, prefetch: _Prefetch) -> RemoteFile:
        file, meter = RemoteFile(redact_url(url), self._fetch_for(url), self._largest), prefetch.meter
        changed = await self._begin(file, known, prefetch)
        if known and (not changed or known.fingerprint == file.fingerprint):
            return await self._reuse(known, prefetch)
        if file.downloaded_at is None:
            most = min(self._largest, self._settings.max_read_bytes)
            if file.size <= (most if whole else min(most, self._settings.short_file_bytes)):
                rest = range(HEAD, file.size)
            else:
                rest = _mp4_index(await file.read(0, HEAD, meter), file.size)[: most // BLOCK * BLOCK]
            await prefetch.reserve(file.held + len(rest))
            if rest:
                await file.prefetch(rest.start, rest.stop, meter)
        return file

    async def _begin(self, file: RemoteFile, known: RemoteFile | None, prefetch: _Prefetch) -> bool:
        """Fetch the head, or all if the server ignores ranges. False if the known download is still good."""
        conditions = known.conditions if known else {}
        while True:
            async with prefetch.meter.fetching(), file.fetch(0, HEAD, conditions) as reply:
                if reply is None or (
                    known and conditions and (reply.conditions, reply.size) == (conditions, known.size)
                ):
                    return False
                size = min(reply.size or self._largest, self._largest)
                unreserved = reply.whole and not prefetch.reserved
                if not (unreserved and any(capacity.would_wait(size) for capacity in prefetch.memory)):
                    if unreserved:
                        await prefetch.reserve(size)
                    await file.begin(reply, prefetch.meter)
                    return True
            await prefetch.reserve(size)  # not on an open connection, which the server would drop

    def _fetch_for(self, url: str) -> Fetch:
        if url.lstrip().lower().startswith(("http:", "https:")):
            return partial(self._web.fetch, url.strip())
        store, bucket, key = self._stores.find(url.lstrip())
        return partial(store.fetch, bucket, key)

    # Their libraries are slow to import. Many workers need only one, and a decoder process needs neither.
    @cached_property
    def _web(self) -> "Web":
        from clipmill.storage.web import Web

        return Web(self._settings, self._read_anything)

    @cached_property
    def _stores(self) -> "Stores":
        from clipmill.storage.stores import Stores

        return Stores(self._settings, self._read_anything)

    async def close(self) -> None:
        self._kept.clear()
        if "_web" in vars(self):
            await self._web.close()
        if "_stores" in vars(self):
            await self._stores.close()


def _mp4_index(head: memoryview, size: int) -> range:
    """The blocks after the head that hold an MP4's `moov` box, which comes either before or after `mdat`."""
    at = 0
    while at + 16 <= len(head) and (length := int.from_bytes(head[at : at + 4])):
        name = bytes(head[at + 4 : at + 8])
        at += max(int.from_bytes(head[at + 8 : at + 16]) if length == 1 else length, 8)
        if name == b"moov":
            return range(HEAD, min(-(-at // BLOCK) * BLOCK, size))
        if name == b"mdat" and at < size:
            return range(max(at // BLOCK * BLOCK, HEAD), size)
    return range(0)
