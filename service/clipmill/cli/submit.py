"""`clipmill submit`: publish a manifest as jobs."""

from typing import Annotated

import typer

from clipmill.campaign.submit import Choices, submit
from clipmill.cli import manifest_options, new_app, options
from clipmill.manifests import ReadingOptions, open_manifest
from clipmill.progress import rows, warn

app = new_app()


@app.command()
def main(
    source: manifest_options.Source,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check the manifest. Needs no broker.")] = False,
    skip_invalid: Annotated[bool, typer.Option("--skip-invalid", help="List wrong rows, and send the rest.")] = False,
    again: Annotated[bool, typer.Option("--again", help="Send jobs that were submitted before.")] = False,
    only_new: Annotated[bool, typer.Option("--only-new", help="Leave out job ids that are on the topic.")] = False,
    partitions: Annotated[
        int | None, typer.Option(min=1, help="Create the topics that are missing, with this many partitions.")
    ] = None,
    columns: manifest_options.Columns = None,
    encoding: manifest_options.Encoding = None,
    base: manifest_options.Base = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Publish a manifest as jobs. Nothing is sent if a row is wrong. After an interruption, run it again."""
    if again and only_new:
        raise typer.BadParameter("give either --again or --only-new")
    settings = options.configure(config, overrides)
    reading = ReadingOptions(columns or (), encoding, base, sources=settings.sources)
    with open_manifest(source, reading, warn) as manifest:
        receipt = submit(manifest, settings.kafka, Choices(dry_run, skip_invalid, again, only_new, partitions))
    intake, topic = receipt.intake, settings.kafka.jobs_topic
    jobs = int(intake.jobs.sum())
    left_out = {"sent before": 0 if dry_run else jobs - receipt.sent, "repeated": intake.repeats, "wrong": intake.wrong}
    others = "".join(f", {count:,} {why}" for why, count in left_out.items() if count)
    sent = f"{jobs:,} would go to" if dry_run else f"{receipt.sent:,} sent to"
    print(f"{rows(intake.rows)}: {sent} {topic}{others}")
