"""An engine around a small model in this process, which answers all the requests that wait in one batch."""

import asyncio
from collections.abc import Sequence
from itertools import islice
from typing import Protocol

from clipmill.clip import Answer, Request
from clipmill.engines.in_process import InProcessEngine, LoadedModel
from clipmill.settings.engine import EngineSettings


class BatchModel(LoadedModel, Protocol):
    @property
    def batch_size(self) -> int: ...

    def answer(self, requests: Sequence[Request]) -> Sequence[Answer]:
        """Blocks. Raises JobError if a request is at fault."""


class BatchedEngine(InProcessEngine[BatchModel]):
    def __init__(self, settings: EngineSettings) -> None:
        super().__init__(settings)
        self._waiting: dict[asyncio.Future[Answer], Request] = {}
        self._serving: asyncio.Task[None] | None = None

    @property
    def capacity(self) -> int:
        return 2 * self._alive().batch_size

    async def generate(self, request: Request) -> Answer:
        answer = asyncio.Future[Answer]()
        self._waiting[answer] = request
        if self._serving is None or self._serving.done():
            self._serving = asyncio.create_task(self._serve())
        try:
            return await answer
        finally:
            self._waiting.pop(answer, None)

    async def _serve(self) -> None:
        while self._waiting:
            batch = [*islice(self._waiting, self._loaded.batch_size if self._loaded else None)]
            answers = await self._answers([self._waiting.pop(waiter) for waiter in batch])
            for waiter, answer in zip(batch, answers, strict=True):
                if not waiter.done():
                    waiter.set_exception(answer) if isinstance(answer, Exception) else waiter.set_result(answer)

    async def _answers(self, requests: Sequence[Request]) -> Sequence[Answer | Exception]:
        try:
            return await asyncio.to_thread(self._alive().answer, requests)
        except Exception as error:
            if len(requests) == 1:
                return [error]
        # One request must not fail its neighbours, and alone it may fit the device's memory.
        return [answer for request in requests for answer in await self._answers([request])]
