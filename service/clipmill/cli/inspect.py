"""`clipmill inspect`: what the model would be given for a clip."""

import asyncio
import json
import re
import sys
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from PIL import Image

from clipmill.cli import campaign_options, new_app, options
from clipmill.clip import Clip, Request, Span, Split
from clipmill.engines import render_prompts
from clipmill.errors import ConfigError, JobError
from clipmill.pipeline import planner_for
from clipmill.pipeline.budget import read_context
from clipmill.pipeline.models import describe_models
from clipmill.pipeline.state import JobState
from clipmill.pipeline.verifier import claim_request
from clipmill.recipes import load_recipe
from clipmill.redact import redact_url
from clipmill.schema.failure import Failure
from clipmill.schema.job import Job
from clipmill.schema.parse import job_from_fields
from clipmill.settings import Settings
from clipmill.settings.engine import MAIN
from clipmill.storage.atomic import whole_file
from clipmill.video import DecoderPool
from clipmill.video.image.contact_sheet import ContactSheet

app = new_app()

_PLACEHOLDERS = re.compile(r"(<[^<>\s]+>)\1{3,}")


@app.command()
def inspect(
    url: Annotated[str, typer.Argument(metavar="URL", help="The path or URL of a video.")],
    recipe: campaign_options.LocalRecipe = None,
    start_frame: options.StartFrame = None,
    end_frame: options.EndFrame = None,
    start_seconds: options.StartSeconds = None,
    end_seconds: options.EndSeconds = None,
    metadata: Annotated[
        str | None, typer.Option(metavar="JSON", help="The job's metadata, for a recipe that has `context`.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    save_frames: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save each frame in this folder, named by its frame number.")
    ] = None,
    sheet: Annotated[Path | None, typer.Option(metavar="PNG", help="Save the frames as one contact sheet.")] = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Decodes the clip as a worker would, and lists each frame with its time. Loads no weights. Exits 1 if the clip
    cannot be read.
    """
    settings = options.configure(config, overrides)
    settings = settings.model_copy(update={"recipe": recipe or settings.recipe})
    shown = redact_url(url).encode(errors="backslashreplace").decode()
    job: Job | str = shown
    try:
        span = Span(start_frame, end_frame, start_seconds, end_seconds)
        job = job_from_fields({"url": url, "metadata": _parsed(metadata), **asdict(span)})
        report = {"job_id": job.id, "url": shown} | asyncio.run(_look(settings, job, save_frames, sheet))
    except JobError as error:
        if as_json:
            print(Failure.of(job, error).model_copy(update={"url": shown}).to_json().decode())
        else:
            print(f"clipmill: {error.code}: {error}", file=sys.stderr)
        raise typer.Exit(1) from None
    print(json.dumps(report, ensure_ascii=False) if as_json else _in_words(report))


def _parsed(metadata: str | None) -> Any:
    try:
        return None if metadata is None else json.loads(metadata)
    except ValueError as error:
        raise ConfigError(f'--metadata is not JSON ({error}); give an object such as {{"title": "Cats"}}') from None


async def _look(settings: Settings, job: Job, folder: Path | None, sheet_path: Path | None) -> dict[str, Any]:
    recipe = load_recipe(settings.recipe)
    models = describe_models(settings, recipe)
    model = models[recipe.first_model]
    whole = JobState(job, recipe, recipe.tasks, planner_for(recipe, models.get(MAIN), models), Span.of(job), batch=0)
    read_context(whole, models)
    sheet, first = ContactSheet(), list[Clip]()

    async def look(state: JobState) -> None:
        decoded = await pool.decode(job.url, state.span, state.planner, state.batch)
        state.add_decoded(decoded)
        if isinstance(decoded, Split):
            for part in (state.for_window(window, {}) for window in decoded.windows):
                await look(part)
                state.add_window(part)
            return
        first[:] = first or [decoded]
        for number, seconds, rgb in zip(decoded.indices, decoded.seconds, decoded.pixels, strict=True):
            if sheet_path:
                sheet.add(rgb, number, seconds + (state.window.start_seconds if state.window else 0))
            if folder:
                _save(Image.fromarray(rgb), folder / f"{number}.png")

    decode = settings.decode.model_copy(update={"processes": 1, "nvdec_processes": 0})
    async with DecoderPool(settings.sources, decode, read_anything=True) as pool:
        await look(whole)
    assert whole.frames is not None
    if sheet_path:
        _save(sheet.image(), sheet_path)
        if sheet.step > 1:
            print(f"The sheet shows one in {sheet.step} of the {len(whole.frames.indices)} frames.", file=sys.stderr)
    return {
        "start_frame": whole.start_frame,
        "end_frame": whole.end_frame,
        "frames": whole.frames.model_dump(),
        "flags": sorted(whole.flags),
        "windows": [window.model_dump(exclude={"answers"}) for window in whole.windows],
        "model": {"name": model.name, "family": model.family.name},
        "recipe": {"name": recipe.name, "hash": recipe.hash},
        "prompts": _prompts(settings, whole, first[0]),
    }


def _save(image: Image.Image, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"cannot make the folder {path.parent}: {error.strerror}") from None
    with whole_file(path) as partial:
        image.save(partial, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG", compress_level=3)


def _prompts(settings: Settings, state: JobState, clip: Clip) -> dict[str, Any] | None:
    """An ellipsis stands for each answer or claim."""
    requests = defaultdict[str, dict[str, Request]](dict)
    for name, task in state.tasks.items():
        if task.kind.asks and task.kind.sees_video:
            text = state.with_context(task.kind.reading_text(dict.fromkeys(task.reads, "…")))
            requests[task.writer][name] = task.kind.request(text, clip.others.get(task.writer, clip))
        if task.verify and task.checker:
            requests[task.checker][f"{name}.verify"] = claim_request(
                task.verify, "…", clip.others.get(task.checker, clip)
            )
    prompts: dict[str, Any] = {}
    for model, own in requests.items():
        if (rendered := render_prompts(settings.engines[model], [*own.values()])) is not None:
            prompts |= zip(own, map(asdict, rendered), strict=True)
    return prompts if prompts or not requests else None


def _in_words(report: dict[str, Any]) -> str:
    frames, windows = report["frames"], report["windows"]
    lines = [
        f"{report['url']}, frames {report['start_frame']} to {report['end_frame']}",
        f"Recipe {report['recipe']['name']} for {report['model']['name']} ({report['model']['family']})",
        f"{len(frames['indices'])} frames of {frames['width']}x{frames['height']}"
        + (f", in {len(windows)} windows" if windows else ""),
        f"Flags: {', '.join(report['flags']) or 'none'}",
        "",
        "  frame   seconds",
        *(f"{number:7} {seconds:9.3f}" for number, seconds in zip(frames["indices"], frames["seconds"], strict=True)),
    ]
    if report["prompts"] is None:
        lines += ["", "Prompts are shown only if transformers is installed and the model's files are downloaded."]
    for name, prompt in (report["prompts"] or {}).items():
        text = _PLACEHOLDERS.sub(lambda run: f"{run[1]}×{len(run[0]) // len(run[1])}", prompt["text"])
        lines += ["", f"Prompt of {name}{' for the first window' if windows else ''}, {prompt['tokens']} tokens:", text]
    return "\n".join(lines)
