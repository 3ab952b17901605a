"""The life of an engine whose model is loaded into this process."""

from abc import ABC, abstractmethod
from typing import Generic, Protocol, TypeVar

from clipmill.concurrency import in_background
from clipmill.engines.protocol import Model
from clipmill.errors import EngineDead
from clipmill.settings.engine import EngineSettings


class LoadedModel(Protocol):
    @property
    def model(self) -> Model: ...


_M = TypeVar("_M", bound=LoadedModel)


class InProcessEngine(ABC, Generic[_M]):
    def __init__(self, settings: EngineSettings) -> None:
        self._settings = settings
        self._loaded: _M | None = None

    @abstractmethod
    def load(self, settings: EngineSettings) -> _M:
        """Runs in a thread. Heavy libraries are imported here."""

    async def start(self) -> Model:
        self._loaded = await in_background(lambda: self.load(self._settings))
        return self._loaded.model

    async def check(self) -> None:
        self._alive()

    async def close(self) -> None:
        self._loaded = None

    def _alive(self) -> _M:
        if self._loaded is None:
            raise EngineDead(f"the {self._settings.kind} engine is not running")
        return self._loaded
