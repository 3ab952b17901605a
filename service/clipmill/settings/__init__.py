"""Every setting: flags over the environment, over a YAML file, over the defaults."""

from typing import Literal

from clipmill.settings.engine import EngineSettings
from clipmill.settings.kafka import KafkaSettings
from clipmill.settings.pipeline import PipelineSettings
from clipmill.settings.section import Section
from clipmill.settings.sources import DecodeSettings, SourceSettings
from clipmill.settings.split import SplitSettings
from clipmill.settings.worker import HttpSettings, WorkerSettings


class LogSettings(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The lowest level of the messages that are logged."""
    format: Literal["auto", "json", "console"] = "auto"
    """`auto` is `console` on a terminal and `json` elsewhere."""


class Settings(Section):
    """Constructing this reads nothing; `load_settings` reads the environment and the file."""

    recipe: str = "default"
    """A built-in recipe's name, or the path of a YAML file."""
    kafka: KafkaSettings = KafkaSettings()
    engine: EngineSettings = EngineSettings()
    sources: SourceSettings = SourceSettings()
    decode: DecodeSettings = DecodeSettings()
    pipeline: PipelineSettings = PipelineSettings()
    split: SplitSettings = SplitSettings()
    worker: WorkerSettings = WorkerSettings()
    http: HttpSettings = HttpSettings()
    log: LogSettings = LogSettings()
