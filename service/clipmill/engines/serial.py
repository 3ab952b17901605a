"""An engine around a model in this process that answers one request at a time, and blocks while it does."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from clipmill.clip import Answer, Request
from clipmill.engines.in_process import InProcessEngine, LoadedModel
from clipmill.settings.engine import EngineSettings


class BlockingModel(LoadedModel, Protocol):
    def answer(self, request: Request, abandoned: Callable[[], bool]) -> Answer:
        """Returns early, with any answer, once the request is abandoned."""


class SerialEngine(InProcessEngine[BlockingModel]):
    capacity = 2  # one clip is decoded while the other is answered

    def __init__(self, settings: EngineSettings) -> None:
        super().__init__(settings)
        self._thread = ThreadPoolExecutor(1, settings.kind)

    async def generate(self, request: Request) -> Answer:
        cancelled = threading.Event()
        work = self._thread.submit(self._alive().answer, request, lambda: cancelled.is_set() or not self._loaded)
        try:
            answer = await asyncio.wrap_future(work)
        finally:
            cancelled.set()
        self._alive()
        return answer
