"""The `transformers` engine: one request at a time, in this process, on whatever device there is."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from clipmill.clip import Answer, Request
from clipmill.engines.background import in_background
from clipmill.engines.protocol import Model
from clipmill.errors import EngineDead
from clipmill.settings.engine import EngineSettings

if TYPE_CHECKING:
    from clipmill.engines.transformers.runner import Runner


class TransformersEngine:
    capacity = 2

    def __init__(self, settings: EngineSettings) -> None:
        self._settings = settings
        self._thread = ThreadPoolExecutor(1, "transformers")
        self._runner: Runner | None = None

    async def start(self) -> Model:
        self._runner = await in_background(self._load)
        return self._runner.prompter.model

    async def generate(self, request: Request) -> Answer:
        abandoned = threading.Event()
        try:
            answer = await asyncio.wrap_future(self._thread.submit(self._alive().answer, request, abandoned))
        finally:
            abandoned.set()
        self._alive()
        return answer

    async def check(self) -> None:
        self._alive()

    async def close(self) -> None:
        if self._runner:
            self._runner.closed = True
        self._runner = None

    def _load(self) -> "Runner":
        from clipmill.engines.transformers.runner import Runner  # importing torch takes seconds

        return Runner(self._settings)

    def _alive(self) -> "Runner":
        if self._runner is None:
            raise EngineDead("the transformers engine is not running")
        return self._runner
