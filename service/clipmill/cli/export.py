"""`clipmill export`: write the labels to one file."""

from contextlib import suppress
from pathlib import PurePath
from typing import Annotated

import typer

from clipmill.campaign.status_letters import count_open
from clipmill.cli import new_app, options
from clipmill.cli.selection_options import with_selection
from clipmill.errors import ClipmillError
from clipmill.labels.export import ExportFormat, export
from clipmill.labels.selection import Selection
from clipmill.progress import warn
from clipmill.storage.output import locate

app = new_app()


@app.command()
@with_selection
def main(
    out: Annotated[
        str, typer.Argument(metavar="OUT", help="The path or store URL to write, ending in .parquet, .jsonl or .csv.")
    ],
    *,
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="LABELS",
            help="Read the output of `label`, an export or a sink's folder, instead of Kafka.",
        ),
    ] = None,
    history: Annotated[
        bool,
        typer.Option(
            "--history/--latest", help="Write a row for each recipe and model of a clip, instead of one a clip."
        ),
    ] = False,
    selection: Selection,
    dead_letters: Annotated[
        bool,
        typer.Option(
            "--dead-letters", help="Also write the jobs that failed and have no result, with any partial answers."
        ),
    ] = False,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Writes one row for each clip, with the newest answer to each task. A row must pass all the filters that you give.
    The file appears only once it is complete.
    """
    try:
        form = ExportFormat(PurePath(out).suffix.lower().removeprefix("."))
    except ValueError:
        raise typer.BadParameter(f"{PurePath(out).name!r} must end in .parquet, .jsonl or .csv") from None
    settings = options.configure(config, overrides)
    file = locate(out, settings.sources)
    tally = export(source, file, form, settings, selection, history=history, dead_letters=dead_letters)
    print(f"{file}: {tally}", flush=True)
    if source is None and not dead_letters:
        with suppress(ClipmillError):  # The export is whole, also for a user who may not read the letters.
            jobs, exact = count_open(settings.kafka)
            if jobs:
                count = f"{'' if exact else 'up to '}{jobs:,} {'job has' if jobs == 1 else 'jobs have'}"
                warn(f"{count} an open dead letter instead of a result; `clipmill dlq list` says why")
