"""`clipmill export`: write the committed results to a file."""

from pathlib import Path
from typing import Annotated

import typer

from clipmill.campaign.export import Filters, Format, export
from clipmill.cli import new_app, options
from clipmill.progress import rows, warn

_Names = list[str] | None

app = new_app()


@app.command()
def main(
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The file to write, ending in .parquet, .jsonl or .csv.")],
    category: Annotated[_Names, typer.Option(metavar="NAME", help="Only this category. May be repeated.")] = None,
    without_category: Annotated[
        _Names, typer.Option(metavar="NAME", help="Not this category. May be repeated.")
    ] = None,
    flag: Annotated[_Names, typer.Option(metavar="NAME", help="Only results with this flag. May be repeated.")] = None,
    without_flag: Annotated[
        _Names, typer.Option(metavar="NAME", help="No results with this flag. May be repeated.")
    ] = None,
    min_confidence: Annotated[
        float | None, typer.Option(min=0, max=1, metavar="P", help="At least this confident.")
    ] = None,
    max_confidence: Annotated[
        float | None, typer.Option(min=0, max=1, metavar="P", help="At most this confident.")
    ] = None,
    dead_letters: Annotated[
        bool, typer.Option("--dead-letters", help="Add the jobs that only failed, with their partial answers.")
    ] = False,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Write one row for each job, recipe and model; the latest wins. The file appears whole or not at all."""
    try:
        form = Format(out.suffix.lower().removeprefix("."))
    except ValueError:
        raise typer.BadParameter(f"{out.name!r} must end in .parquet, .jsonl or .csv") from None
    filters = Filters(
        category or (), without_category or (), flag or (), without_flag or (), min_confidence, max_confidence
    )
    tally = export(options.configure(config, overrides).kafka, out, form, filters, dead_letters=dead_letters)
    for doubt in filters.doubts():
        warn(doubt)
    print(f"{out}: {rows(tally.written)}; {tally.superseded:,} superseded, {tally.filtered:,} filtered out")
