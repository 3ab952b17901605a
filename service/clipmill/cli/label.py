"""`clipmill label`: the worker's pipeline, without Kafka."""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from clipmill.campaign.label import label_stream
from clipmill.cli import manifest_options, new_app, options
from clipmill.errors import ConfigError, JobError
from clipmill.manifests import Manifest, ReadingOptions, open_manifest
from clipmill.messages import Failure, Job, Outcome, job_from_fields
from clipmill.pipeline import Pipeline
from clipmill.progress import warn
from clipmill.recipes import Recipe, load_recipe
from clipmill.redact import redact_url
from clipmill.settings import Settings
from clipmill.storage.local import LocalFile, real_path

app = new_app()


@app.command()
def label(
    urls: Annotated[list[str] | None, typer.Argument(metavar="URL", help="Paths or URLs of videos.")] = None,
    jobs: Annotated[str | None, typer.Option(metavar="FILE", help="A manifest of jobs, instead of URLs.")] = None,
    start_frame: options.StartFrame = None,
    end_frame: options.EndFrame = None,
    start_seconds: options.StartSeconds = None,
    end_seconds: options.EndSeconds = None,
    task: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Run only this task. May be repeated.")] = None,
    columns: manifest_options.Columns = None,
    encoding: manifest_options.Encoding = None,
    base: manifest_options.Base = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Label videos without Kafka. Prints one JSON line per job, as each finishes, and exits 1 if any failed."""
    fields: dict[str, object] = {
        "start_frame": start_frame,
        "end_frame": end_frame,
        "start_seconds": start_seconds,
        "end_seconds": end_seconds,
        "tasks": task,
    }
    if bool(urls) == bool(jobs):
        raise typer.BadParameter("give either URLs or --jobs FILE")
    if jobs and any(value is not None for value in fields.values()):
        raise typer.BadParameter("with --jobs, ranges and tasks belong in the file")
    # Every failure is printed, so there is nothing for the canary to protect.
    settings = options.configure(config, ["pipeline.canary=false", *(overrides or [])])
    reading = ReadingOptions(columns or (), encoding, base, run_here=True, sources=settings.sources)
    recipe = load_recipe(settings.recipe)
    with open_manifest(jobs, reading, warn) if jobs else nullcontext() as manifest:
        source = _from_manifest(manifest) if manifest else (_from_url(url, fields, recipe) for url in urls or [])
        if asyncio.run(_label_all(settings, source)):
            raise typer.Exit(1)


def _from_url(url: str, fields: dict[str, object], recipe: Recipe) -> Job | Failure:
    """Finds a mistyped path or task now, since the model may take many minutes to load."""
    try:
        job = job_from_fields({"url": url, **fields})
    except JobError as error:
        shown = redact_url(url).encode(errors="backslashreplace").decode()
        return Failure.of(shown, error).model_copy(update={"url": shown})
    try:
        recipe.tasks_for(job.tasks)
        if ":" not in job.url:
            LocalFile(real_path(Path(job.url))).close()
    except JobError as error:
        return Failure.of(job, error)
    return job


def _from_manifest(manifest: Manifest) -> Iterator[Job | Failure]:
    """Reads it through first, so that a broken file is refused before the model loads."""
    if not sum(1 for _ in manifest):
        raise ConfigError(f"{manifest.name} holds no jobs")
    name = Path(manifest.name).name
    return (row.job if isinstance(row.job, Job) else Failure.of(f"{name}:{row.number}", row.job) for row in manifest)


async def _label_all(settings: Settings, source: Iterator[Job | Failure]) -> int:
    """Returns how many jobs failed."""
    failed = 0

    def emit(outcome: Outcome) -> None:
        nonlocal failed
        failed += isinstance(outcome, Failure)
        sys.stdout.buffer.write(outcome.to_json() + b"\n")
        sys.stdout.buffer.flush()

    while isinstance(first := next(source, None), Failure):
        emit(first)
    if first is None:
        return failed

    async def read() -> AsyncIterator[Job | Failure]:
        yield first
        while job := await asyncio.to_thread(next, source, None):
            yield job

    async with Pipeline(settings, read_anything=True) as pipeline:
        await label_stream(pipeline, read(), emit)
    return failed
