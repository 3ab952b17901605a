"""`clipmill worker`."""

import typer

from clipmill.cli.options import Config, Overrides, configure

app = typer.Typer(add_completion=False)


@app.command()
def worker(config: Config = None, overrides: Overrides = None) -> None:
    """Label the jobs of a Kafka topic until SIGTERM, giving each one result or one dead letter."""
    from clipmill.worker import run_worker

    raise typer.Exit(run_worker(configure(config, overrides)))
