"""`clipmill splitter`."""

import typer

from clipmill.cli import new_app
from clipmill.cli.options import Config, Overrides, configure

app = new_app()


@app.command()
def splitter(config: Config = None, overrides: Overrides = None) -> None:
    """Cut the videos of `submit --split` into shots until SIGTERM, and send a job for each. Needs no GPU."""
    from clipmill.worker.service import serve
    from clipmill.worker.splitting import Splitting

    settings = configure(config, overrides)
    raise typer.Exit(serve(settings, Splitting(settings)))
