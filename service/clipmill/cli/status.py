"""`clipmill status`: how far the workers have got."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import suppress
from time import sleep
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from clipmill.campaign.status import CampaignStatus, Observer
from clipmill.cli import new_app, options
from clipmill.kafka import BrokerError
from clipmill.progress import duration, warn

_WATCH_SECONDS = 5

app = new_app()


@app.command()
def main(
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each look.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Look again every few seconds, until Ctrl-C.")] = False,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Show how far a campaign is. Counts jobs done, dead and pending, with the rate, the time left and the workers."""
    observer = Observer(options.configure(config, overrides).kafka)
    console = Console()
    with suppress(KeyboardInterrupt):
        for status in _watch(observer) if watch else [observer.look()]:
            if as_json:
                print(json.dumps(dataclasses.asdict(status)), flush=True)
                continue
            if watch:
                console.clear()
            console.print(_table(status))


def _watch(observer: Observer) -> Iterator[CampaignStatus]:
    """Once the first look has succeeded, it outlasts a broker's restart."""
    yield observer.look()
    while True:
        sleep(_WATCH_SECONDS)
        try:
            yield observer.look()
        except BrokerError as error:
            warn(str(error))


def _table(status: CampaignStatus) -> Table:
    def jobs(count: int) -> tuple[str, str]:
        # Rounded down, so that 100% means all.
        return f"{count:,}", f"{count * 1000 // status.total / 10:.1f}%" if status.total else ""

    rows = [("done", *jobs(status.done)), ("dead", *jobs(status.dead))]
    rows += [(f"  {code}", f"{count:,}", "") for code, count in status.dead_by_code.items()]
    rows += [
        ("pending", *jobs(status.pending)),
        ("total", f"{status.total:,}", ""),
        ("rate", f"{status.jobs_per_second:,.2f}", "jobs a second"),
        ("time left", "unknown" if status.seconds_left is None else duration(status.seconds_left), ""),
        ("workers", str(len(status.workers)), ""),
    ]
    rows += [(f"  {worker.host}", str(len(worker.partitions)), "partitions") for worker in status.workers]
    table = Table(box=None, show_header=False)
    for justify in ("left", "right", "left"):
        table.add_column(justify=justify)
    for row in rows:
        table.add_row(*map(Text, row))
    return table
