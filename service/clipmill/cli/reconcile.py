"""`clipmill reconcile`: account for every job of a manifest."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

import typer

from clipmill.campaign.reconcile import Account, reconcile
from clipmill.campaign.status import Observer
from clipmill.cli import manifest_options, new_app, options
from clipmill.manifests import ReadingOptions, open_manifest
from clipmill.progress import warn

app = new_app()


@app.command()
def main(
    source: manifest_options.Source,
    missing: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the jobs that lack a result here, as JSON Lines.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the counts as JSON.")] = False,
    columns: manifest_options.Columns = None,
    encoding: manifest_options.Encoding = None,
    base: manifest_options.Base = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Show that submitted = labelled + dead + outstanding. Exits 1 unless every row is labelled."""
    if missing and missing.resolve() == Path(source).resolve():
        raise typer.BadParameter("--missing would overwrite the manifest")
    settings = options.configure(config, overrides)
    reading = ReadingOptions(columns or (), encoding, base, sources=settings.sources)
    with open_manifest(source, reading, warn) as manifest:
        account = reconcile(manifest, settings.kafka, missing)
    print(json.dumps(dataclasses.asdict(account)) if as_json else _describe(account))
    if missing:
        warn(f"{missing} holds the jobs that lack a result: {account.missing:,}")
    if account.outstanding:
        pending = Observer(settings.kafka).look().pending
        warn(
            f"the topic still has {pending:,} pending; let them finish before you submit anything again"
            if pending
            else "nothing is pending on the topic, so the outstanding jobs must be submitted again. "
            "If that is unexpected, check that --column and --base are those that `submit` had"
        )
    if not account.complete:
        raise typer.Exit(1)


def _describe(account: Account) -> str:
    lines = [
        f"{account.submitted:,} submitted = {account.labelled:,} labelled + {account.dead:,} dead"
        f" + {account.outstanding:,} outstanding"
    ]
    lines += [f"  {count:,} dead of {code}" for code, count in account.dead_by_code.items()]
    if account.rows != account.submitted:
        lines.append(f"of {account.rows:,} rows, {account.repeats:,} are repeats and {account.invalid:,} are wrong")
    return "\n".join(lines)
