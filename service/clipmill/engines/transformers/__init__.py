"""The `transformers` engine: one request at a time, in this process, on whatever device there is."""

from clipmill.engines.serial import BlockingModel, SerialEngine
from clipmill.settings.engine import EngineSettings


class TransformersEngine(SerialEngine):
    def load(self, settings: EngineSettings) -> BlockingModel:
        from clipmill.engines.transformers.runner import TransformersRunner  # importing torch takes seconds

        return TransformersRunner(settings)
