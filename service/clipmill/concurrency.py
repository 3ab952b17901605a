"""Ways to wait: for a retry, for room, for all of several things, for the first of them, and for blocking work."""

import asyncio
import contextvars
import itertools
import random
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


@dataclass(frozen=True)
class Backoff:
    first: float

    @property
    def longest(self) -> float:
        return 30 * self.first

    def delay(self, failures: int) -> float:
        return min(self.first * 2.0 ** min(failures - 1, 10), self.longest)

    async def sleep(self, failures: int) -> None:
        await asyncio.sleep(self.delay(failures) * random.uniform(1, 1.25))

    async def retry(self, attempt: Callable[[], Awaitable[_T]], again: Callable[[Exception, int], bool]) -> _T:
        """Try until it works. `again` gets each error and the number of failures so far; False raises that error."""
        failures = itertools.count(1)
        while True:
            try:
                return await attempt()
            except Exception as error:
                if not again(error, count := next(failures)):
                    raise
            await self.sleep(count)


class FreshResult(Generic[_T]):
    """Runs a check one at a time, for many callers. Each gets the result of a run that began after it asked."""

    def __init__(self, check: Callable[[], Coroutine[Any, Any, _T]]) -> None:
        self._check = check
        self._run: asyncio.Task[_T] | None = None

    async def get(self) -> _T:
        if (earlier := self._run) and not earlier.done():
            await asyncio.wait([earlier])
        if self._run is None or self._run is earlier:
            self._run = asyncio.create_task(self._check(), context=contextvars.Context())
        return await asyncio.shield(self._run)

    async def close(self) -> None:
        await cancel([self._run] if self._run else [])


async def cancel(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel the tasks, and wait until they have ended."""
    ending = [*tasks]
    for task in ending:
        task.cancel()
    await asyncio.gather(*ending, return_exceptions=True)


async def gather(coroutines: Iterable[Coroutine[Any, Any, _T]]) -> list[_T]:
    """Run all at once. The first exception cancels the rest and is raised as it is, not in a group."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
    return [task.result() for task in tasks]


async def first_of(*coroutines: Coroutine[Any, Any, _T]) -> _T:
    """The result or the exception of whichever ends first. The rest are cancelled."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return done.pop().result()
    finally:
        await cancel(tasks)


async def in_background(work: Callable[[], _T]) -> _T:
    """Like `asyncio.to_thread`, but a process that is told to stop need not wait for a model to finish loading."""
    return await asyncio.wrap_future(in_daemon_thread(work))


def in_daemon_thread(work: Callable[[], _T]) -> Future[_T]:
    future: Future[_T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="background", daemon=True).start()
    return future


class Capacity:
    """Bounds how much is held at once: bytes, requests or tokens.

    It grants amounts in order of arrival. One above the limit is granted when nothing else is held.
    """

    def __init__(self, limit: int) -> None:
        self.used = 0
        self.limit = limit
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    def would_wait(self, amount: int) -> bool:
        return self._turn.locked() or not self._fits(amount)

    async def take(self, amount: int) -> None:
        async with self._turn:
            while not self._fits(amount):
                self._freed.clear()
                await self._freed.wait()
            self.used += amount

    def give_back(self, amount: int) -> None:
        self.used -= amount
        self._freed.set()

    @contextmanager
    def charge(self, amount: int) -> Iterator[None]:
        """Count an amount without waiting for room, for work that has already been admitted."""
        self.used += amount
        try:
            yield
        finally:
            self.give_back(amount)

    def _fits(self, amount: int) -> bool:
        return not self.used or self.used + amount <= self.limit
