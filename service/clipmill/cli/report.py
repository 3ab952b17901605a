"""`clipmill report`: one HTML page to look at results."""

from pathlib import Path
from typing import Annotated

import typer

from clipmill.campaign.outcomes import kafka_outcomes, read_outcomes
from clipmill.cli import new_app, options
from clipmill.quality.report.report import write_report

app = new_app()


@app.command()
def report(
    results: Annotated[
        Path | None, typer.Argument(help="The output of `label`, or an export. The default is to read Kafka.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The page to write.")] = Path("report.html"),
    sample: Annotated[int, typer.Option(min=0, help="How many clips to draw. The counts cover all.")] = 200,
    thumbnails: Annotated[bool, typer.Option(help="Open the videos, to show the frames that the model saw.")] = True,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Write one page of frames beside answers. It is self-contained, has counts and filters, and samples from many."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter(f"--out {out.name!r} must end in .html")
    if results and results.suffix.lower() in (".html", ".htm"):
        raise typer.BadParameter(f"the argument is the results to read; to write {results.name!r}, give it with --out")
    settings = options.configure(config, overrides)
    outcomes = read_outcomes(results) if results else kafka_outcomes(settings.kafka)
    survey = write_report(outcomes, results, out, settings, sample=sample, thumbnails=thumbnails)
    print(f"{out}: {survey.results:,} results and {survey.failures:,} failures; {len(survey.picks):,} shown")
