"""`clipmill status`: how far the workers have got."""

import dataclasses
import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from time import monotonic, sleep, strftime
from typing import Annotated

import typer
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from clipmill.campaign.status import CampaignStatus, Observer, SubmissionStatus
from clipmill.campaign.status_jobs import JobProgress
from clipmill.cli import new_app, options
from clipmill.kafka import BrokerError
from clipmill.progress import duration, printable, tally, warn

_WATCH_SECONDS = 5
_FINISHED_SHOWN = 20
_OUTAGES_SHOWN = 10
_AT_MOST = "at most; `reconcile` knows"
_NO_WORKER = "none has joined yet; one joins once its model is loaded"

app = new_app()


@app.command()
def main(
    submission: Annotated[str | None, typer.Option(metavar="NAME", help="Count only this submission.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, one line for each refresh.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Refresh every few seconds, until Ctrl-C.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Refresh every few seconds, until no job is pending.")] = False,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Counts the jobs that are done, dead and pending, in all and for each submission. Also lists the workers, and any
    outage that they are waiting for.
    """
    observer = Observer(options.configure(config, overrides).kafka)
    console = Console()
    in_a_log, last_line = wait and not (watch or as_json or sys.stdout.isatty()), ""
    with nullcontext() if wait else suppress(KeyboardInterrupt):  # a script must not go on as if all were done
        for status in _watch(observer, submission) if watch or wait else [observer.look(submission)]:
            finished = wait and status.seconds_left == 0
            if in_a_log and not finished:
                if (line := _one_line(status)) != last_line:
                    left = f"; {duration(status.seconds_left)} left" if status.seconds_left else ""
                    print(printable(f"{strftime('%H:%M:%S')} {line}{left}"), flush=True)
                last_line = line
                continue
            if as_json:
                print(json.dumps(dataclasses.asdict(status)), flush=True)
            else:
                if watch or wait:
                    console.clear()
                console.print(_overview(status))
                if status.submissions and submission is None:
                    console.print("", _submissions(status.submissions))
            for warning in _warnings(status):
                warn(f"warning: {warning}")
            if submission and (unsent := status.submissions[0].unsent):
                warn(f"warning: {unsent:,} more jobs are not sent yet. If `submit` has stopped, run it again")
            if finished:
                return


def _watch(observer: Observer, submission: str | None) -> Iterator[CampaignStatus]:
    """Once the first look has succeeded, it outlasts a broker's restart. It rests as long as a look takes."""
    yield observer.look(submission)
    took = 0.0
    while True:
        sleep(max(_WATCH_SECONDS, took))
        try:
            began = monotonic()
            status = observer.look(submission)
            took = monotonic() - began
            yield status
        except BrokerError as error:
            warn(str(error))


def _one_line(status: CampaignStatus) -> str:
    """Without the rate and the time left, which differ at every look."""
    parts = [_in_words(status, "done")]
    parts += [f"videos: {_in_words(status.videos, 'split')}"] if status.videos else []
    parts += [f"workers: {_no_worker(status) or len(status.workers)}"]
    parts += [f"waiting for {name}" for name in [*status.waiting_for][:_OUTAGES_SHOWN]]
    return "; ".join(parts)


def _no_worker(status: CampaignStatus) -> str:
    return _NO_WORKER if status.pending and not status.workers else ""


def _overview(status: CampaignStatus) -> Table:
    def jobs(name: str, count: int) -> tuple[str, str, str]:
        return name, f"{count:,}", _share(count, status.total)

    def parts(counts: Mapping[str, int], note: str = "") -> list[tuple[str, str, str]]:
        return [(f"  {name}", f"{count:,}", note) for name, count in counts.items() if count]

    skipped = {f"skipped: {rule}": count for rule, count in status.skipped_by_rule.items()}
    rows = [("done", f"{status.done:,}", _AT_MOST) if status.lost_letters else jobs("done", status.done)]
    rows += parts(skipped, "estimated" if status.sampled else "")
    # Among many results, `status` does not look for one that has mended a dead job.
    bound = _AT_MOST if status.sampled and status.dead else ""
    rows += [("dead", f"{status.dead:,}", bound or _share(status.dead, status.total)), *parts(status.dead_by_code)]
    rows += [jobs("dismissed", status.dismissed)] if status.dismissed else []
    rows += [jobs("pending", status.pending)]
    rows += parts({"urgent": status.urgent, "deferred": status.deferred, "being cancelled": status.cancelling})
    rows += [("lost", f"{status.lost:,}", "at most")] if status.lost else []
    rows += [("total", f"{status.total:,}", "")]
    for name, done, progress in (("videos", "split", status.videos), ("shots", "done", status.shots)):
        rows += [(name, f"{progress.total:,}", _in_words(progress, done))] if progress else []
    rows += [
        ("rate", f"{status.jobs_per_second:,.2f}", "jobs a second"),
        ("time left", _time_left(status.seconds_left), ""),
        ("workers", str(len(status.workers)), _no_worker(status)),
    ]
    rows += [(f"  {worker.host}", str(len(worker.partitions)), "partitions") for worker in status.workers]
    rows += [("splitters", str(len(status.splitters)), "")] if status.videos else []
    outages = [*status.waiting_for.items()]
    rows += [("waiting for", "", f"{name}: {reason}") for name, reason in outages[:_OUTAGES_SHOWN]]
    rows += [("", "", f"and {len(outages) - _OUTAGES_SHOWN:,} more")] if outages[_OUTAGES_SHOWN:] else []
    return _table(rows, "left", "right", "left")


def _submissions(submissions: list[SubmissionStatus]) -> Table:
    finished = [each.name for each in submissions if each.seconds_left == 0 and not each.unsent]
    hidden = set(finished[:-_FINISHED_SHOWN])
    rows: list[tuple[str, ...]] = [("submission", "done", "dead", "pending", "", "time left", "")]
    for each in (each for each in submissions if each.name not in hidden):
        notes = {"urgent": each.urgent, "cancelled": each.cancelled}
        notes |= {"to split": each.videos.pending if each.videos else 0, "not yet sent": each.unsent}
        notes |= {"failed to split": each.videos.dead if each.videos else 0}
        counts = (f"{count:,}" for count in (each.done, each.dead, each.pending))
        share, note = _share(each.done, each.total + each.unsent), tally({k: n for k, n in notes.items() if n})
        rows.append((each.name, *counts, share, _time_left(each.seconds_left), note))
    rows += [(f"{len(hidden):,} older ones: see --json", "", "", "", "", "", "")] if hidden else []
    return _table(rows, "left", "right", "right", "right", "right", "right", "left")


def _warnings(status: CampaignStatus) -> Iterator[str]:
    rivals = [
        recipe
        for recipe in status.recipes
        if any(other.hash != recipe.hash and {*other.tasks} & {*recipe.tasks} for other in status.recipes)
    ]
    if rivals:
        mix = tally({f"of {recipe.name} ({recipe.hash})": recipe.results for recipe in rivals})
        yield (
            f"the results mix {len(rivals)} recipes: {'about ' if status.sampled else ''}{mix}. "
            "`export` gives each clip its newest answer to each task, and takes --recipe"
        )
    if status.lost_letters:
        yield (
            f"retention deleted up to {status.lost_letters:,} dead letters, so as many of the done jobs may have "
            "failed. `clipmill reconcile MANIFEST --partial --missing FILE` finds them"
        )
    if status.lost:
        yield (
            f"retention deleted up to {status.lost:,} jobs before they were done. Set retention.ms=-1 on the topic; "
            "`clipmill reconcile MANIFEST --missing FILE` finds them"
        )


def _in_words(progress: JobProgress, done: str) -> str:
    dead = f"{progress.dead:,} dead" + (f" ({tally(progress.dead_by_code)})" if progress.dead else "")
    dismissed = f", {progress.dismissed:,} dismissed" if progress.dismissed else ""
    return f"{progress.done:,} {done}, {dead}{dismissed}, {progress.pending:,} pending"


def _share(count: int, total: int) -> str:
    """Rounded down, so that 100% means all."""
    return f"{count * 1000 // total / 10:.1f}%" if total else ""


def _time_left(seconds: float | None) -> str:
    return "unknown" if seconds is None else duration(seconds)


def _table(rows: Iterable[Sequence[str]], *justified: JustifyMethod) -> Table:
    table = Table(box=None, show_header=False)
    for justify in justified:
        table.add_column(justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
