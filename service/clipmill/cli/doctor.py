"""`clipmill doctor`."""

import logging

import typer

from clipmill.cli import new_app
from clipmill.cli.options import Config, Overrides, configure

app = new_app()

_COLOURS = {"ok": "green", "warning": "yellow", "down": "red", "error": "red"}


@app.command()
def doctor(config: Config = None, overrides: Overrides = None) -> None:
    """Run it with the worker's settings. It loads no weights, and prints one line for each finding, with what to do.
    Exits 1 if anything is wrong or down.
    """
    from clipmill.doctor import Level, examine

    settings = configure(config, overrides)
    if settings.log.level != "debug":
        # The client logs each try at a broker that is away, and the finding says it once.
        logging.getLogger("kafka").setLevel(logging.CRITICAL)
    findings = examine(settings)
    for finding in findings:
        level = typer.style(f"{finding.level:8}", fg=_COLOURS[finding.level])
        typer.echo(f"{level} {finding.subject:8} {finding.text}")
    raise typer.Exit(int(any(finding.level in (Level.DOWN, Level.ERROR) for finding in findings)))
