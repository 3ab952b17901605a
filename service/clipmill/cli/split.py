"""`clipmill split`: print one job for each shot of each video."""

import asyncio
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from clipmill.campaign.split import split_all
from clipmill.campaign.split_sheet import ShotSheet
from clipmill.cli import manifest_options, new_app, options
from clipmill.cli.length_options import Fps, lengths
from clipmill.errors import ConfigError, JobError
from clipmill.manifests import Manifest, ReadingOptions
from clipmill.manifests.listing import VIDEO_SUFFIXES
from clipmill.manifests.locations import SCHEME, absolute
from clipmill.progress import counted, meter, tally, warn
from clipmill.redact import redact_url
from clipmill.schema.job import Job
from clipmill.schema.parse import job_from_fields
from clipmill.settings import Settings
from clipmill.video.shots import Found, require_opencv, shot_jobs
from clipmill.video.shots.found import OUTCOMES

app = new_app()


@app.command()
@manifest_options.with_reading
def split(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT", help="Videos, folders, store prefixes, manifests, or - for standard input."),
    ],
    min_seconds: Annotated[
        float | None, typer.Option(metavar="S", help="Drop shots shorter than this. The default is 2, and 0 keeps all.")
    ] = None,
    max_seconds: Annotated[
        float | None,
        typer.Option(metavar="S", help="Divide shots longer than this into equal parts. The default is 60."),
    ] = None,
    frames: Annotated[
        str | None, typer.Option(metavar="N,N", help="Divide shots into clips of these lengths, for `pack --frames`.")
    ] = None,
    fps: Fps = None,
    sheet: Annotated[
        Path | None, typer.Option(metavar="PNG", help="Save a sheet of three frames of each shot and dropped part.")
    ] = None,
    *,
    reading: ReadingOptions,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """The output is a manifest for `submit` or `label --jobs`. Needs no GPU. Exits 1 if any video failed."""
    given = {"min_seconds": min_seconds, "max_seconds": max_seconds, "frames": lengths(frames), "fps": fps}
    flags = [f"split.{key}={json.dumps(value, default=float)}" for key, value in given.items() if value is not None]
    settings = options.configure(config, [*(overrides or []), *flags])
    if settings.split.frames and (min_seconds, max_seconds) != (None, None):
        raise ConfigError("--frames sets the clips' lengths; leave out --min-seconds and --max-seconds")
    if settings.split.fps and not settings.split.frames:
        raise ConfigError("--fps is the rate at which --frames are counted; give those too, as in --frames 49,81")
    require_opencv()
    if sheet and (sheet.suffix.lower() != ".png" or not sheet.parent.is_dir()):
        raise ConfigError(f"--sheet {sheet}: give the name of a PNG file in a folder that exists, such as cuts.png")
    with ExitStack() as stack:
        sources = [
            source
            if _is_video(source)
            else stack.enter_context(manifest_options.opened(source, settings, reading, check_ids=True))
            for source in inputs
        ]
        # Reading it all first refuses a broken manifest before hours of work.
        failures, count = Counter[str](), 0
        for place, job in counted(_jobs(sources), "reading the videos"):
            if isinstance(job, Job):
                count += 1
            else:
                _fail(failures, place, job)
        if not count and not failures:
            raise ConfigError(f"no videos in {', '.join(map(redact_url, inputs))}")
        jobs = (job for _, job in _jobs(sources) if isinstance(job, Job))
        _run(jobs, count, settings, ShotSheet(sheet) if sheet else None, failures)
    if failures:
        raise typer.Exit(1)


def _is_video(source: str) -> bool:
    """A web address is never a manifest."""
    return source.lower().startswith(("http://", "https://")) or (
        source.lower().endswith(VIDEO_SUFFIXES) and not Path(source).is_dir()
    )


def _jobs(sources: Sequence[str | Manifest]) -> Iterator[tuple[str, Job | JobError]]:
    """Each with where it stands. Paths are made absolute, so that the output can be saved anywhere."""
    for source in sources:
        if isinstance(source, Manifest):
            yield from ((f"{source.name}, {source.unit} {row.number}", row.job) for row in source)
            continue
        try:
            yield redact_url(source), job_from_fields({"url": source if SCHEME.match(source) else absolute(source)})
        except JobError as error:
            yield redact_url(source), error


def _fail(failures: Counter[str], place: str, error: JobError) -> None:
    failures[error.code] += 1
    warn(f"{place}: {error.code}: {error}")


def _run(jobs: Iterator[Job], count: int, settings: Settings, sheet: ShotSheet | None, failures: Counter[str]) -> None:
    done, seconds = Counter[str](), defaultdict[str, float](float)
    bar, out = meter("splitting"), sys.stdout.buffer
    bar.bar_format = "{desc}: {n:,.0f} s of video in {elapsed}{postfix}"
    bar.set_postfix_str(f"0 of {count:,} videos done", refresh=False)

    def emit(video: Job, found: Found | JobError) -> None:
        done["tried"] += 1
        bar.set_postfix_str(f"{done['tried']:,} of {count:,} videos done", refresh=False)
        if isinstance(found, JobError):
            _fail(failures, redact_url(video.url), found)
            return
        shots, outcomes = shot_jobs(video, found)
        with bar.external_write_mode() if out.isatty() else nullcontext():
            out.writelines(shot.to_json() + b"\n" for shot in shots)
            out.flush()
        done.update(videos=1, shots=len(shots))
        for name, length in outcomes.items():
            seconds[name] += length

    with bar:
        if count:
            asyncio.run(split_all(jobs, count, settings, emit, bar.update, sheet))
    parts = ", ".join(f"{seconds[name]:,.2f} s {name.replace('_', ' ')}" for name in OUTCOMES)
    warn(
        f"{_some(done['shots'], 'shot')} from {_some(done['videos'], 'video')}, {sum(seconds.values()):,.2f} s: {parts}"
    )
    if sheet and sheet.pages != 1:
        warn(f"the sheet has {sheet.pages:,} pages")
    if failures:
        warn(f"failed: {tally(failures)}")


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
