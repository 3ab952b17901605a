"""`clipmill worker`."""

import typer

from clipmill.cli import new_app
from clipmill.cli.options import Config, Overrides, configure

app = new_app()


@app.command()
def worker(config: Config = None, overrides: Overrides = None) -> None:
    """Label the jobs of a Kafka topic until SIGTERM. Each gets one result or one dead letter."""
    from clipmill.worker import run_worker

    raise typer.Exit(run_worker(configure(config, overrides)))
