"""Every setting: flags over the environment, over a YAML file, over the defaults."""

from typing import Literal, Self

from pydantic import Field, model_validator

from clipmill.settings.engine import MAIN, EngineSettings, ModelKey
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
    models: dict[ModelKey, EngineSettings] = Field(default_factory=dict)
    """More models, by the names that recipes call them. Each takes the keys of `engine`, and needs its `model`."""
    sources: SourceSettings = SourceSettings()
    decode: DecodeSettings = DecodeSettings()
    pipeline: PipelineSettings = PipelineSettings()
    split: SplitSettings = SplitSettings()
    worker: WorkerSettings = WorkerSettings()
    http: HttpSettings = HttpSettings()
    log: LogSettings = LogSettings()

    @model_validator(mode="after")
    def _usable_models(self) -> Self:
        for name, engine in self.models.items():
            if name == MAIN:
                raise ValueError(f"models.{name}: recipes call the main model by this name; choose another")
            if "model" not in engine.model_fields_set:
                raise ValueError(f"models.{name}.model is missing; give the model's name or folder")
        resident = {name: engine for name, engine in self.engines.items() if engine.kind == "vllm"}
        for name, engine in resident.items() if len(resident) > 1 else ():
            if not {"gpu_memory_utilization", "gpu-memory-utilization"} & engine.args.keys():
                raise ValueError(
                    f"{' and '.join(resident)} both run in vLLM here, and would each fill the GPUs; give "
                    f"{name if name == MAIN else f'models.{name}'}.args.gpu_memory_utilization, or use `kind: openai`"
                )
        return self

    @property
    def engines(self) -> dict[str, EngineSettings]:
        """The main model and the others, each by the name that a recipe calls it."""
        return {MAIN: self.engine, **self.models}
