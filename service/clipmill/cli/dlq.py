"""`clipmill dlq list`, `show`, `replay` and `dismiss`."""

import json
import re
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from clipmill.cli import new_app
from clipmill.cli.option_group import option_group
from clipmill.cli.options import Config, Overrides, configure
from clipmill.errors import Code
from clipmill.kafka.dlq.replay import (
    MAX_REPLAYS,
    LetterFilter,
    ReplayStatus,
    dismiss,
    job_record,
    replay,
    selected_letters,
)
from clipmill.kafka.dlq.triage import count_letters, describe_letter
from clipmill.nearest import unknown

app = new_app(no_args_is_help=True, help="A letter is selected if it matches all the filters that you give.")

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_LEFT_BECAUSE = {
    ReplayStatus.ALREADY_REPLAYED: "were replayed before",
    ReplayStatus.CAPPED: f"have failed {MAX_REPLAYS} replays; --force replays them again",
    ReplayStatus.FOREIGN: "did not come from kafka.jobs_topic",
    ReplayStatus.SOURCE_GONE: "are incomplete, and their jobs are no longer in the jobs topic",
    ReplayStatus.TOO_LARGE: "are too large for the jobs topic; raise its max.message.bytes",
    ReplayStatus.CANCELLED: "were cancelled; --code cancelled or --submission NAME replays them",
    ReplayStatus.DISMISSED: "were dismissed",
    ReplayStatus.LABELLED: "have had a result since",
}


def _time(text: str) -> datetime:
    try:
        if ago := re.fullmatch(r"(\d+)([smhd])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        time = datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        raise typer.BadParameter(f"{text!r} is neither a time like 2026-03-01T12:00 nor an age like 90m") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _failed(when: str) -> Any:
    forms = "an ISO 8601 time (UTC unless it has an offset), or an age such as 90m, 12h or 7d"
    return typer.Option(parser=_time, metavar="TIME", help=f"Only jobs that failed {when} this time: {forms}.")


def _only(flag: str, metavar: str, which: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"Only {which}. May be repeated.")


DryRun = Annotated[bool, typer.Option("--dry-run", help="Count the letters, and change nothing.")]
Limit = Annotated[int | None, typer.Option(min=0, metavar="N", help="Take at most N letters.")]


@option_group("selection")
def _with_selection(
    codes: Annotated[list[str] | None, _only("--code", "CODE", "letters with this error code")] = None,
    job_ids: Annotated[list[str] | None, _only("--job-id", "ID", "this job's letters")] = None,
    submissions: Annotated[list[str] | None, _only("--submission", "NAME", "this submission's letters")] = None,
    since: Annotated[datetime | None, _failed("at or after")] = None,
    until: Annotated[datetime | None, _failed("before")] = None,
) -> LetterFilter:
    # Codes are an open set, so one that this release does not know may still match.
    for code in {*(codes or [])} - {*Code, "unknown"}:
        print(f"clipmill: {unknown('code', code, map(str, Code))}", file=sys.stderr)
    return LetterFilter(frozenset(codes or []), frozenset(job_ids or []), since, until, frozenset(submissions or []))


@app.command("list")
@_with_selection
def list_letters(
    selection: LetterFilter,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Count dead letters by error code and host."""
    settings = configure(config, overrides).kafka
    counts = count_letters(selected_letters(settings, selection))
    if as_json:
        print(json.dumps([count._asdict() for count in counts]))
        return
    names = (Column(name, overflow="fold") for name in ("Code", "Host"))
    table = Table(*names, *(Column(name, justify="right") for name in ("Waiting", "Replayed", "Closed")), box=None)
    for count in counts:
        table.add_row(*(Text(cell if cell.isprintable() else ascii(cell)) for cell in map(str, count)))
    totals = (sum(getattr(count, name) for count in counts) for name in ("waiting", "replayed", "closed"))
    table.add_row("total", "", *map(str, totals), style="bold")
    Console().print(table)


@app.command()
@_with_selection
def show(
    named: Annotated[
        list[str] | None, typer.Argument(metavar="JOB_ID", help="Only these jobs' letters, as with --job-id.")
    ] = None,
    *,
    selection: LetterFilter,
    limit: Limit = None,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Print each letter's job and error as JSON.

    Credentials are hidden. Exits 1 if you name jobs and none of them has a letter.
    """
    selection = replace(selection, job_ids=selection.job_ids.union(named or []))
    settings = configure(config, overrides).kafka
    indent = 2 if sys.stdout.isatty() else None
    shown = False
    for letter, state in islice(selected_letters(settings, selection), limit):
        fields = describe_letter(letter, job_record(settings, letter), state)
        text = json.dumps(fields, indent=indent, ensure_ascii=False)
        print(text if text.replace("\n", "").isprintable() else json.dumps(fields, indent=indent))
        shown = True
    if not shown:
        print("No dead letter matches.", file=sys.stderr)
        raise typer.Exit(1 if selection.job_ids else 0)


@app.command("replay")
@_with_selection
def replay_letters(
    selection: LetterFilter,
    limit: Limit = None,
    force: Annotated[
        bool, typer.Option("--force", help=f"Also replay jobs that were replayed {MAX_REPLAYS} times already.")
    ] = False,
    dry_run: DryRun = False,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Send failed jobs back to the workers.

    Each letter is replayed once, however often you run this command. Cancelled jobs are replayed only if you select
    them by --code, --job-id or --submission.
    """
    settings = configure(config, overrides).kafka
    statuses = replay(settings, selection, limit=limit, force=force, dry_run=dry_run)
    print(f"{'Would replay' if dry_run else 'Replayed'} {statuses[ReplayStatus.REPLAYED]} to {settings.jobs_topic}.")
    for status, reason in _LEFT_BECAUSE.items():
        if statuses[status]:
            print(f"Left {statuses[status]} that {reason}.")


@app.command("dismiss")
@_with_selection
def dismiss_letters(
    selection: LetterFilter,
    dry_run: DryRun = False,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Close letters without running their jobs again.

    Needs at least one filter. The letters stay on the topic, and are never replayed.
    """
    settings = configure(config, overrides).kafka
    if selection == LetterFilter():
        raise typer.BadParameter("say which letters, with --code, --job-id, --submission, --since or --until")
    print(f"{'Would dismiss' if dry_run else 'Dismissed'} {dismiss(settings, selection, dry_run=dry_run)}.")
