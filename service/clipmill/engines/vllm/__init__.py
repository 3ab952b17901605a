"""The `vllm` engine: a resident `AsyncLLM`, whose running batch each request joins as soon as it is rendered."""

import os
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from clipmill.clip import Answer, Clip, Request
from clipmill.concurrency import in_background
from clipmill.engines.protocol import Model
from clipmill.engines.vllm.parent_watchdog import parent_watchdog
from clipmill.errors import EngineDead
from clipmill.settings.engine import EngineSettings

if TYPE_CHECKING:
    from clipmill.engines.vllm.resident import Resident


class VllmEngine:
    def __init__(self, settings: EngineSettings) -> None:
        self._settings = settings
        self._watchdog, self._our_end = parent_watchdog()
        self._resident: Resident | None = None

    @property
    def resident(self) -> "Resident":
        if self._resident is None:
            raise EngineDead("vLLM is not running")
        return self._resident

    @property
    def capacity(self) -> int:
        return self.resident.capacity

    async def start(self) -> Model:
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
        # Rendering a large clip is otherwise half page faults. Torch reads this when it is imported.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        os.environ.setdefault("VLLM_TUNED_CONFIG_FOLDER", str(Path(__file__).with_name("moe_configs")))
        # This process has threads, and a forked child would hold both ends of the watchdog.
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"
        self._resident = await in_background(self._load)
        return self._resident.model

    def admit(self, clip: Clip) -> AbstractAsyncContextManager[None]:
        return self.resident.admit(clip)

    async def generate(self, request: Request) -> Answer:
        return await self.resident.generate(request)

    async def check(self) -> None:
        self.resident.check()

    async def close(self) -> None:
        resident, self._resident = self._resident, None
        try:
            if resident:
                await resident.close()
        finally:
            self._our_end.close()

    def _load(self) -> "Resident":
        from clipmill.engines.vllm.resident import Resident  # importing vLLM takes many seconds

        return Resident(self._settings, self._watchdog)
