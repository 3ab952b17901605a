"""`clipmill splitter`."""

import typer

from clipmill.cli import new_app
from clipmill.cli.options import Config, Overrides, configure

app = new_app()


@app.command()
def splitter(config: Config = None, overrides: Overrides = None) -> None:
    """Takes the videos of `submit --split`, and sends the workers a job for each shot. Needs no GPU. Runs until
    SIGTERM.
    """
    from clipmill.services.service import serve
    from clipmill.services.splitting import Splitting
    from clipmill.services.worker import Worker

    settings = configure(config, overrides)
    service = Worker(settings, Splitting(settings))
    raise typer.Exit(serve(service, service.run, settings.http))
