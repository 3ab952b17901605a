"""`clipmill submit`: publish a manifest as jobs."""

from dataclasses import replace
from typing import Annotated

import typer

from clipmill.campaign.submit import Choices, submit
from clipmill.cli import campaign_options, manifest_options, new_app, options, selection_options
from clipmill.kafka.job_recipes import JobRecipe
from clipmill.labels.selection import Selection
from clipmill.manifests import ReadingOptions
from clipmill.manifests.sample import Sample
from clipmill.progress import rows

app = new_app()


@app.command()
@manifest_options.with_reading
@selection_options.with_selection
def main(
    source: manifest_options.Source,
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            metavar="NAME",
            help="The submission's name, for `status` and `cancel`. By default one is made up.",
        ),
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(
            "--recipe",
            metavar="RECIPE",
            help="A recipe file, which is published to the workers, or the name or hash of a built-in or published "
            "recipe. By default each worker uses its own.",
        ),
    ] = None,
    urgent: Annotated[
        bool, typer.Option("--urgent", help="Start these jobs before all others that are waiting.")
    ] = False,
    split: Annotated[bool, typer.Option("--split", help="Have the splitters cut each video into shots first.")] = False,
    sample: campaign_options.SampleSize = None,
    seed: campaign_options.Seed = 0,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the manifest and send nothing. Needs no broker.")
    ] = False,
    skip_invalid: Annotated[bool, typer.Option("--skip-invalid", help="List wrong rows, and send the rest.")] = False,
    again: Annotated[bool, typer.Option("--again", help="Send the jobs even if they were submitted before.")] = False,
    only_new: Annotated[
        bool, typer.Option("--only-new", help="Leave out jobs that are waiting or done, with this id and recipe.")
    ] = False,
    partitions: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Create the topics that are missing, with N partitions.")
    ] = None,
    *,
    selection: Selection,
    reading: ReadingOptions,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Checks the whole manifest first, and sends nothing if a row is wrong. After an interruption, run the same command
    again: it sends only the remaining jobs.

    Given results, it sends their clips again, with their answers. --where and the other filters choose among them.
    """
    if again and only_new:
        raise typer.BadParameter("give either --again or --only-new")
    settings = options.configure(config, overrides)
    chosen = None if recipe is None else JobRecipe.find(recipe, settings.kafka)
    drawn = Sample(sample, seed) if sample else None
    choices = Choices(
        dry_run, skip_invalid, again, only_new, partitions, name, chosen, urgent, split, drawn, selection.partial
    )
    selection = replace(selection, seed=seed)
    with manifest_options.opened(source, settings, reading, recipe=recipe, selection=selection) as manifest:
        receipt = submit(manifest, settings.kafka, choices)
    intake, topic = receipt.intake, choices.topic(settings.kafka)
    jobs = int(intake.jobs.sum())
    left_out = {
        "sent before": 0 if dry_run else jobs - receipt.sent,
        "repeated": intake.repeats,
        "wrong": intake.wrong,
        "outside the sample": intake.undrawn,
    }
    others = "".join(f", {count:,} {why}" for why, count in left_out.items() if count)
    sent = f"{jobs:,} would go to" if dry_run else f"{receipt.sent:,} sent to"
    print(f"{rows(intake.rows)}: {sent} {topic}{others}")
