"""`clipmill dlq list`, `show`, `replay` and `dismiss`."""

import json
import re
import sys
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from clipmill.cli import new_app
from clipmill.cli.options import Config, Overrides, configure
from clipmill.errors import Code
from clipmill.kafka.dlq.replay import (
    MAX_REPLAYS,
    ReplayStatus,
    Selection,
    dismiss,
    job_record,
    replay,
    selected_letters,
)
from clipmill.kafka.dlq.triage import count_letters, describe_letter
from clipmill.nearest import unknown

app = new_app(no_args_is_help=True, help="Look at dead letters, and replay or dismiss them.")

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


_TIME_HELP = "an ISO 8601 time (UTC unless it has an offset), or an age such as 90m, 12h or 7d."
Codes = Annotated[
    list[str] | None, typer.Option("--code", metavar="CODE", help="Only this error code. May be repeated.")
]
JobIds = Annotated[list[str] | None, typer.Option("--job-id", metavar="ID", help="Only this job. May be repeated.")]
Submissions = Annotated[
    list[str] | None, typer.Option("--submission", metavar="NAME", help="Only this submission. May be repeated.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Count, and change nothing.")]
Since = Annotated[datetime | None, typer.Option(parser=_time, metavar="TIME", help=f"Failed since {_TIME_HELP}")]
Until = Annotated[datetime | None, typer.Option(parser=_time, metavar="TIME", help=f"Failed before {_TIME_HELP}")]
Limit = Annotated[int | None, typer.Option(min=0, help="At most this many letters.")]


def _selection(
    codes: list[str] | None,
    job_ids: list[str] | None,
    submissions: list[str] | None,
    since: datetime | None,
    until: datetime | None,
) -> Selection:
    # Codes are an open set, so one that this release does not know may still match.
    for code in {*(codes or [])} - {*Code, "unknown"}:
        print(f"clipmill: {unknown('code', code, map(str, Code))}", file=sys.stderr)
    return Selection(frozenset(codes or []), frozenset(job_ids or []), since, until, frozenset(submissions or []))


@app.command("list")
def list_letters(
    codes: Codes = None,
    job_ids: JobIds = None,
    submissions: Submissions = None,
    since: Since = None,
    until: Until = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Count dead letters by error code and host."""
    settings, selection = configure(config, overrides).kafka, _selection(codes, job_ids, submissions, since, until)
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
def show(
    named: Annotated[list[str] | None, typer.Argument(metavar="JOB_ID", help="The same as --job-id.")] = None,
    codes: Codes = None,
    job_ids: JobIds = None,
    submissions: Submissions = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = None,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Print each letter's job and diagnosis as JSON, without credentials."""
    job_ids = [*(named or []), *(job_ids or [])]
    settings, selection = configure(config, overrides).kafka, _selection(codes, job_ids, submissions, since, until)
    indent = 2 if sys.stdout.isatty() else None
    shown = False
    for letter, state in islice(selected_letters(settings, selection), limit):
        fields = describe_letter(letter, job_record(settings, letter), state)
        text = json.dumps(fields, indent=indent, ensure_ascii=False)
        print(text if text.replace("\n", "").isprintable() else json.dumps(fields, indent=indent))
        shown = True
    if not shown:
        print("No dead letter matches.", file=sys.stderr)
        raise typer.Exit(1 if job_ids else 0)


@app.command("replay")
def replay_letters(
    codes: Codes = None,
    job_ids: JobIds = None,
    submissions: Submissions = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = None,
    force: Annotated[bool, typer.Option("--force", help=f"Also jobs replayed {MAX_REPLAYS} times already.")] = False,
    dry_run: DryRun = False,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Send dead letters back to the jobs topic. Each goes once, however often this runs."""
    settings, selection = configure(config, overrides).kafka, _selection(codes, job_ids, submissions, since, until)
    statuses = replay(settings, selection, limit=limit, force=force, dry_run=dry_run)
    print(f"{'Would replay' if dry_run else 'Replayed'} {statuses[ReplayStatus.REPLAYED]} to {settings.jobs_topic}.")
    for status, reason in _LEFT_BECAUSE.items():
        if statuses[status]:
            print(f"Left {statuses[status]} that {reason}.")


@app.command("dismiss")
def dismiss_letters(
    codes: Codes = None,
    job_ids: JobIds = None,
    submissions: Submissions = None,
    since: Since = None,
    until: Until = None,
    dry_run: DryRun = False,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Close dead letters that can never be mended. They stay on the topic, and are never replayed."""
    settings, selection = configure(config, overrides).kafka, _selection(codes, job_ids, submissions, since, until)
    if selection == Selection():
        raise typer.BadParameter("say which letters, with --code, --job-id, --submission, --since or --until")
    print(f"{'Would dismiss' if dry_run else 'Dismissed'} {dismiss(settings, selection, dry_run=dry_run)}.")
