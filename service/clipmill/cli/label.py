"""`clipmill label`: the worker's pipeline, without Kafka."""

import asyncio
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import typer

from clipmill.campaign.label import Summary, label_all
from clipmill.campaign.label_file import JobKey, label_file
from clipmill.cli import campaign_options, manifest_options, new_app, options
from clipmill.doctor.weights import require_whole_weights
from clipmill.errors import ConfigError, JobError
from clipmill.manifests import Manifest, ReadingOptions
from clipmill.manifests.listing import VideoFolder
from clipmill.manifests.locations import SCHEME
from clipmill.manifests.sample import Sample, submitted_id
from clipmill.progress import counted, meter, warn
from clipmill.recipes import Recipe, load_recipe
from clipmill.recipes.load import BUILT_IN
from clipmill.redact import redact_url
from clipmill.schema.failure import Failure, Outcome
from clipmill.schema.job import Job
from clipmill.schema.parse import job_from_fields
from clipmill.settings import Settings
from clipmill.storage.local import LocalFile, real_path

app = new_app()


@app.command()
@manifest_options.with_reading
def label(
    urls: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="URL", help="Videos as paths or URLs, folders of videos, or store prefixes that end in /."
        ),
    ] = None,
    jobs: Annotated[
        str | None, typer.Option(metavar="FILE", help="Label the jobs of this manifest, instead of URLs.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write to this file instead of stdout. It is never overwritten.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Keep the results in --out, and label only the other jobs.")
    ] = False,
    recipe_name: campaign_options.LocalRecipe = None,
    sample: campaign_options.SampleSize = None,
    seed: campaign_options.Seed = 0,
    start_frame: options.StartFrame = None,
    end_frame: options.EndFrame = None,
    start_seconds: options.StartSeconds = None,
    end_seconds: options.EndSeconds = None,
    task: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Run only this task of the recipe. May be repeated.")
    ] = None,
    *,
    reading: ReadingOptions,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Runs the model in this process, or calls the server that the settings name. Prints one line of JSON as each job
    finishes: a result or a failure. Exits 1 if any job failed.

    The range options and --task apply to each URL. With --jobs, ranges and tasks belong in the manifest. --column,
    --encoding, --base and --url-template apply only to --jobs.
    """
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
    if resume and not out:
        raise typer.BadParameter("--resume needs --out FILE")
    # Every failure is printed, so there is nothing for the canary to protect.
    settings = options.configure(config, ["pipeline.canary=false", *(overrides or [])])
    recipe = load_recipe(recipe_name or settings.recipe)
    recipe.require_models(settings.engines)
    with ExitStack() as stack:
        work: Iterable[Job | Failure]
        if jobs:
            opened = manifest_options.opened(jobs, settings, reading, recipe=recipe_name, run_here=True, check_ids=True)
            work = _ManifestJobs(stack.enter_context(opened))
        else:
            work = [_from_url(video | fields, recipe) for url in urls or [] for video in _videos(url, settings)]
            _refuse_shared_ids(work)
        if sample:
            work = _sampled(work, Sample(sample, seed))
        # Reading it all first refuses a broken file before the model loads.
        if not (total := sum(1 for _ in counted(work, "reading the jobs"))):
            raise ConfigError(f"{redact_url(jobs or '')} holds no jobs")
        file, done = sys.stdout.buffer, Counter[JobKey]()
        if out:
            keys = (key for key, _ in _keyed(work, recipe))
            file, done = stack.enter_context(label_file(out, keys if resume else None))
        missing = sum(1 for _ in _unlabelled(work, recipe, done)) if done else total
        if missing and any(isinstance(job, Job) for job in work):
            for engine in settings.engines.values():
                require_whole_weights(engine)
        if _run(settings, recipe, _unlabelled(work, recipe, done), missing, total - missing, file).failed:
            raise typer.Exit(1)


class _ManifestJobs:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest

    def __iter__(self) -> Iterator[Job | Failure]:
        name = Path(self._manifest.name).name
        for row in self._manifest:
            yield row.job if isinstance(row.job, Job) else Failure.of(f"{name}:{row.number}", row.job)


def _videos(url: str, settings: Settings) -> list[dict[str, Any]]:
    """A folder or a store's prefix stands for the videos in it, with their captions."""
    is_prefix = SCHEME.match(url) and url.endswith("/") and not url.lower().startswith(("http", "file:"))
    if not is_prefix and not os.path.isdir(url):  # noqa: PTH112  # Path.is_dir raises for a long URL
        text, folder = f"{url.rpartition('.')[0]}.txt", VideoFolder(".", settings.sources, None, warn)
        caption = os.path.isfile(text) and text != url and folder.caption(text)  # noqa: PTH113
        return [{"url": url, "metadata": {"caption": caption} if caption else None}]
    with manifest_options.opened(url, settings, ReadingOptions(), run_here=True) as listing:
        found = []
        for row in listing:
            if not isinstance(row.job, Job):
                raise ConfigError(f"{listing.name}, video {row.number}: {row.job}")
            found.append({"url": row.job.url, "metadata": row.job.metadata})
    if not found:
        raise ConfigError(f"{listing.name} holds no videos")
    return found


def _from_url(fields: dict[str, Any], recipe: Recipe) -> Job | Failure:
    """Finds a mistyped path or task now, since the model may take many minutes to load."""
    try:
        job = job_from_fields(fields)
    except JobError as error:
        shown = redact_url(fields["url"]).encode(errors="backslashreplace").decode()
        return Failure.of(shown, error).model_copy(update={"url": shown})
    try:
        recipe.tasks_of(job)
        if ":" not in job.url:
            LocalFile(real_path(Path(job.url))).close()
    except JobError as error:
        return Failure.of(job, error)
    return job


def _sampled(work: Iterable[Job | Failure], sample: Sample) -> list[Job | Failure]:
    """What is wrong is reported all the same."""
    wrong: list[Failure] = []

    def jobs() -> Iterator[Job]:
        for job in counted(work, "drawing the sample"):
            if isinstance(job, Job):
                yield job
            else:
                wrong.append(job)

    drawn = sample.draw(jobs(), submitted_id)
    return [*wrong, *drawn]


def _refuse_shared_ids(work: Iterable[Job | Failure]) -> None:
    urls: dict[str, str] = {}
    for job in work:
        if isinstance(job, Job) and urls.setdefault(job.id, job.url) != job.url:
            raise ConfigError(
                f"two URLs of {redact_url(job.url)} differ only in credentials, and so share a job id. "
                "Drop one or, if they are different videos, give each a job_id in a manifest"
            )


def _keyed(work: Iterable[Job | Failure], own: Recipe) -> Iterator[tuple[JobKey, Job | Failure]]:
    hashes: dict[str | None, str] = {name: load_recipe(name).hash for name in BUILT_IN}
    hashes[None] = own.hash
    for job in work:
        yield (job.id, hashes.get(job.recipe)) if isinstance(job, Job) else (job.job_id, None), job


def _unlabelled(work: Iterable[Job | Failure], own: Recipe, done: Counter[JobKey]) -> Iterator[Job | Failure]:
    left = done.copy()
    for key, job in _keyed(work, own):
        if left[key]:
            left[key] -= 1
        else:
            yield job


def _run(
    settings: Settings, recipe: Recipe, missing: Iterator[Job | Failure], count: int, earlier: int, file: BinaryIO
) -> Summary:
    summary, bar = Summary(earlier), meter("labelling", count)

    def emit(outcome: Outcome) -> None:
        try:
            with bar.external_write_mode() if file.isatty() else nullcontext():
                file.write(outcome.to_json() + b"\n")
                file.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise ConfigError(f"cannot write the labels: {error.strerror}") from None
        summary.add(outcome)
        bar.update()

    try:
        with bar:
            asyncio.run(label_all(settings, missing, emit, recipe))
    except KeyboardInterrupt:
        warn(f"interrupted: {summary}")
        raise
    warn(str(summary))
    return summary
