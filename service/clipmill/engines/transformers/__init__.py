"""The `transformers` engines: in this process, on whatever device there is. Importing torch takes seconds."""

from clipmill.engines.batched import BatchedEngine, BatchModel
from clipmill.engines.serial import BlockingModel, SerialEngine
from clipmill.settings.engine import EngineSettings


class TransformersEngine(SerialEngine):
    def load(self, settings: EngineSettings) -> BlockingModel:
        from clipmill.engines.transformers.runner import TransformersRunner

        return TransformersRunner(settings)


class WhisperEngine(BatchedEngine):
    def load(self, settings: EngineSettings) -> BatchModel:
        from clipmill.engines.transformers.whisper import WhisperRunner

        return WhisperRunner(settings)


class SiglipEngine(BatchedEngine):
    def load(self, settings: EngineSettings) -> BatchModel:
        from clipmill.engines.transformers.siglip import SiglipRunner

        return SiglipRunner(settings)
