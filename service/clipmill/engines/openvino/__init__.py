"""The `openvino` engine: an exported int8 or int4 model, one request at a time, on a CPU or an Intel GPU."""

import os

from clipmill.engines.serial import BlockingModel, SerialEngine
from clipmill.settings.engine import EngineSettings


class OpenVinoEngine(SerialEngine):
    def load(self, settings: EngineSettings) -> BlockingModel:
        os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")  # merely importing OpenVINO reports home
        from clipmill.engines.openvino.runner import OpenVinoRunner

        return OpenVinoRunner(settings)
