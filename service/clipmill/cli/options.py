"""The options that commands share, and the settings that follow from them."""

from pathlib import Path
from typing import Annotated

import typer

from clipmill.logs import configure_logs
from clipmill.settings import Settings
from clipmill.settings.load import load_settings

Config = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="A YAML file of settings. The default is $CLIPMILL_CONFIG."),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override one setting, such as engine.kind=openai. May be repeated."
    ),
]
StartFrame = Annotated[int | None, typer.Option(metavar="N", help="The clip's first frame, counted from 0.")]
EndFrame = Annotated[int | None, typer.Option(metavar="N", help="The clip's last frame, which is included.")]
StartSeconds = Annotated[
    float | None, typer.Option(metavar="S", help="The clip's start, in seconds from the video's first frame.")
]
EndSeconds = Annotated[
    float | None, typer.Option(metavar="S", help="The clip's end in seconds, which is not included.")
]


def configure(config: Path | None, overrides: list[str] | None) -> Settings:
    """Load the settings and start logging."""
    settings = load_settings(config, overrides or [])
    configure_logs(settings.log.level, settings.log.format)
    return settings
