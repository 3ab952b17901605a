"""`clipmill worker`."""

import typer

from clipmill.cli import new_app
from clipmill.cli.options import Config, Overrides, configure

app = new_app()


@app.command()
def worker(config: Config = None, overrides: Overrides = None) -> None:
    """Checks the set-up, loads the model, and publishes one result or one dead letter for each job. On SIGTERM it
    finishes its running jobs for up to worker.drain_seconds, and exits.
    """
    from clipmill.services import run_worker

    raise typer.Exit(run_worker(configure(config, overrides)))
