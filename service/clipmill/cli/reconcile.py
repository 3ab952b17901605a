"""`clipmill reconcile`: account for every job of a manifest."""

import dataclasses
import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from clipmill.campaign.status import Observer
from clipmill.cli import campaign_options, manifest_options, new_app, options
from clipmill.cli.selection_options import Partial
from clipmill.labels.reconcile import Account, Counts, reconcile
from clipmill.labels.reconcile_sources import Evidence
from clipmill.manifests import ReadingOptions
from clipmill.manifests.sample import Sample
from clipmill.progress import printable, tally, warn
from clipmill.settings.kafka import KafkaSettings

# These are printed even when they are zero. The other counts appear where they apply.
_ALWAYS = ("rows", "repeats", "invalid", "submitted", "labelled", "dead", "outstanding", "dead_by_code", "missing")

app = new_app()


@app.command()
@manifest_options.with_reading
def main(
    source: manifest_options.Source,
    missing: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the jobs that have no result to this file, as a manifest."),
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(
            "--recipe", metavar="RECIPE", help="A recipe's name, hash or file. Results of other recipes count as stale."
        ),
    ] = None,
    labels: Annotated[
        str | None,
        typer.Option("--from", metavar="LABELS", help="Read a file of results or a sink's folder, instead of Kafka."),
    ] = None,
    sample: campaign_options.SampleSize = None,
    seed: campaign_options.Seed = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the counts as JSON.")] = False,
    partial: Partial = False,
    *,
    reading: ReadingOptions,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Counts the jobs that are labelled, dead and outstanding. Exits 1 unless every row is labelled. Give it the same
    manifest options and --sample as `submit`.
    """
    if missing and missing.resolve() in (Path(source).resolve(), Path(labels or source).resolve()):
        raise typer.BadParameter("--missing would overwrite the manifest or the labels")
    settings = options.configure(config, overrides)
    with manifest_options.opened(source, settings, reading, recipe=recipe) as manifest:
        evidence = Evidence(settings, recipe, labels, partial=partial)
        account = reconcile(manifest, evidence, missing, Sample(sample, seed) if sample else None)
    shown = (*_ALWAYS, "stale") if recipe else _ALWAYS
    counts = {name: value for name, value in dataclasses.asdict(account).items() if value or name in shown}
    with_stale = bool(recipe or account.stale or (account.shots and account.shots.stale))
    print(json.dumps(counts) if as_json else "\n".join(map(printable, _describe(account, with_stale=with_stale))))
    if missing:
        warn(f"{missing} holds the jobs that lack a result: {account.missing:,}")
        if account.missing:
            warn(_how_to_send(missing, account, recipe))
    if account.mixed:
        mix = tally({f"by {maker}": count for maker, count in account.mixed.items()})
        warn(f"warning: the results mix recipes or models: {mix}. Choose a recipe's hash with --recipe")
    if account.labelled_but_pending:
        warn(
            f"warning: {account.labelled_but_pending:,} of the labelled jobs are still pending: "
            "their results are from an earlier run. Wait for them, or give --recipe to count only one recipe's results"
        )
    if account.reused_ids:
        warn(
            f"{account.reused_ids:,} jobs are not labelled, since the newest result with their job_id is of another "
            "video or range. The labels have one row for each id, so give these jobs new ids before you submit them. "
            "If the videos have only moved, name them as they were submitted"
        )
    if (account.outstanding or account.stale) and not labels:
        warn(_advice(settings.kafka))
    if not account.complete:
        raise typer.Exit(1)


def _how_to_send(missing: Path, account: Account, recipe: str | None) -> str:
    """Without `--again`, `submit` sends nothing if the same jobs are missing a second time."""
    command = ["clipmill", "submit", str(missing), "--again"]
    command += ["--split"] * bool(account.shots) + (["--recipe", recipe] if recipe else [])
    advice = f"once nothing is pending, send them with `{shlex.join(command)}`"
    if unknown := [flag for flag in ("--recipe", "--split") if flag not in command]:
        advice += f", and add {' and '.join(unknown)} if the first `submit` had {'them' if unknown[1:] else 'it'}"
    if account.dead:
        advice += ". The dead ones fail again unless their cause is mended"
    if account.shots:
        advice += ". A video is split and labelled again whole; `clipmill dlq replay` redoes only its dead shots"
    return advice


def _advice(settings: KafkaSettings) -> str:
    pending, names = Observer(settings).backlog()
    if pending:
        advice = f"the topic still has {pending:,} pending; let them finish before you submit anything again"
        if names:
            others = f" and {len(names) - 1:,} more" if names[1:] else ""
            advice += f". Jobs are waiting for {names[0]}{others}; `clipmill status` says why"
        return advice
    return (
        "nothing is pending on the topic, so the jobs without a result must be submitted again. "
        "If that is unexpected, check that --column, --base and --sample are those that `submit` had"
    )


def _describe(account: Account, *, with_stale: bool) -> Iterator[str]:
    def lines(counts: Counts, what: str) -> Iterator[str]:
        stale = f" + {counts.stale:,} stale" if with_stale else ""
        yield (
            f"{counts.submitted:,} {what} = {counts.labelled:,} labelled{stale} + {counts.dead:,} dead"
            f" + {counts.outstanding:,} outstanding"
        )
        yield from (f"  {count:,} of the labelled skipped by {rule}" for rule, count in counts.skipped_by_rule.items())
        yield from (f"  {count:,} dead of {code}" for code, count in counts.dead_by_code.items())

    yield from lines(account, "submitted")
    if account.shots:
        yield f"{account.videos_split:,} of them are split, and count as labelled once all their shots are"
        yield from lines(account.shots, "shots")
    if account.rows != account.submitted:
        undrawn = f"{account.undrawn:,} are outside the sample, " if account.undrawn else ""
        yield f"of {account.rows:,} rows, {undrawn}{account.repeats:,} are repeats and {account.invalid:,} are wrong"
