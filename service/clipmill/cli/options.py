"""The options that commands share, and the settings that follow from them."""

from pathlib import Path
from typing import Annotated

import typer

from clipmill.logs import configure_logs
from clipmill.settings import Settings
from clipmill.settings.load import load_settings

Config = Annotated[
    Path | None, typer.Option("--config", help="A YAML file of settings. The default is $CLIPMILL_CONFIG.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="One setting, such as engine.kind=openai. May be repeated."),
]
StartFrame = Annotated[int | None, typer.Option(help="The first frame, counted from 0.")]
EndFrame = Annotated[int | None, typer.Option(help="The last frame, inclusive.")]
StartSeconds = Annotated[float | None, typer.Option(help="The start, in seconds from the first frame.")]
EndSeconds = Annotated[float | None, typer.Option(help="The end in seconds, exclusive.")]


def configure(config: Path | None, overrides: list[str] | None) -> Settings:
    """Load the settings and start logging."""
    settings = load_settings(config, overrides or [])
    configure_logs(settings.log.level, settings.log.format)
    return settings
