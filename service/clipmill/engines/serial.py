"""An engine around a model in this process that answers one request at a time, and blocks while it does."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from clipmill.clip import Answer, Request
from clipmill.concurrency import in_background
from clipmill.engines.protocol import Model
from clipmill.errors import EngineDead
from clipmill.settings.engine import EngineSettings


class BlockingModel(Protocol):
    @property
    def model(self) -> Model: ...

    def answer(self, request: Request, abandoned: Callable[[], bool]) -> Answer:
        """Returns early, with any answer, once the request is abandoned."""


class SerialEngine(ABC):
    capacity = 2  # one clip is decoded while the other is answered

    def __init__(self, settings: EngineSettings) -> None:
        self._settings = settings
        self._thread = ThreadPoolExecutor(1, settings.kind)
        self._loaded: BlockingModel | None = None

    @abstractmethod
    def load(self, settings: EngineSettings) -> BlockingModel:
        """Runs in a thread. Heavy libraries are imported here."""

    async def start(self) -> Model:
        self._loaded = await in_background(lambda: self.load(self._settings))
        return self._loaded.model

    async def generate(self, request: Request) -> Answer:
        cancelled = threading.Event()
        work = self._thread.submit(self._alive().answer, request, lambda: cancelled.is_set() or not self._loaded)
        try:
            answer = await asyncio.wrap_future(work)
        finally:
            cancelled.set()
        self._alive()
        return answer

    async def check(self) -> None:
        self._alive()

    async def close(self) -> None:
        self._loaded = None

    def _alive(self) -> BlockingModel:
        if self._loaded is None:
            raise EngineDead(f"the {self._settings.kind} engine is not running")
        return self._loaded
