"""`clipmill report`: one HTML page to look at results."""

from dataclasses import replace
from pathlib import PurePath
from typing import Annotated

import typer

from clipmill.cli import new_app, options
from clipmill.cli.selection_options import with_selection
from clipmill.labels.reading import open_labels
from clipmill.labels.selection import Selection
from clipmill.quality.report.report import write_report
from clipmill.quality.report.survey import survey
from clipmill.storage.output import locate

_HTML = (".html", ".htm")

app = new_app()


@app.command()
@with_selection
def report(
    results: Annotated[
        str | None,
        typer.Argument(
            metavar="RESULTS", help="The output of `label`, an export or a sink's folder. The default is to read Kafka."
        ),
    ] = None,
    *,
    out: Annotated[
        str, typer.Option(metavar="FILE", help="The page to write, on a disk or in a store.")
    ] = "report.html",
    sample: Annotated[int, typer.Option(min=0, metavar="N", help="How many clips to show, drawn at random.")] = 200,
    thumbnails: Annotated[
        bool, typer.Option(help="Whether to open the videos, to embed a preview of each clip.")
    ] = True,
    preview_mb: Annotated[
        float, typer.Option(min=0, max=2000, metavar="N", help="The most megabytes that the previews add to the page.")
    ] = 60,
    selection: Selection,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """The page is one file that needs no server. It counts all results, and shows a sample that you can filter."""
    if not out.lower().endswith(_HTML):
        raise typer.BadParameter(f"--out {PurePath(out).name!r} must end in .html")
    name = None if results is None else PurePath(results).name or results
    if name and name.lower().endswith(_HTML):
        raise typer.BadParameter(f"the argument is the results to read; to write {name!r}, give it with --out")
    settings = options.configure(config, overrides)
    page = locate(out, settings.sources)
    page.check_writable()
    with open_labels(results, settings, replace(selection, skipped=True), failures=True) as labels:
        found = survey(labels, sample)
    write_report(found, results, page, settings, preview_mb if thumbnails else 0)
    skipped = f", {found.skipped:,} skipped" if found.skipped else ""
    print(f"{page}: {found.results:,} results{skipped} and {found.failures:,} failures; {len(found.picks):,} shown")
