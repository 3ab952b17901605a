"""`clipmill pack`: cut the labelled clips, and write them as a trainer loads them."""

import re
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from clipmill.cli import new_app, options
from clipmill.cli.length_options import Fps, lengths
from clipmill.cli.selection_options import with_selection
from clipmill.dataset import Options, Packing, Part, SetFormat, refuse_mass_removal, room_errors
from clipmill.dataset.layout import FAILED
from clipmill.dataset.rows import text_tasks
from clipmill.errors import ConfigError
from clipmill.labels.reading import Labels, open_labels
from clipmill.labels.selection import Selection
from clipmill.progress import tally, warn
from clipmill.video.cut import Encoding, Preset

app = new_app()


def _part(text: str) -> Part:
    numbers = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not numbers or int(numbers[1]) >= int(numbers[2]):
        raise typer.BadParameter(f"{text!r} is not I/N with I from 0 to N-1, as in 0/2 and 1/2", param_hint="--part")
    return Part(int(numbers[1]), int(numbers[2]))


def _review(references: Path, labels: Labels, chosen: Options) -> tuple[Collection[str], Callable[[str], str] | None]:
    """The jobs whose text is wrong, and what gives the card its estimate."""
    from clipmill.quality.evaluation.reviewed_set import ReviewedSet  # SciPy takes a fifth of the start

    reviewed = ReviewedSet(labels, references, partial(text_tasks, options=chosen))
    try:
        reviewed.estimate_for_card(labels.name)  # so that a file of no use is refused before hours of cutting
    except ConfigError as error:
        if not reviewed.fits:
            raise
        warn(f"the card gets no estimate: {error}")
        return reviewed.wrong, None
    return reviewed.wrong, reviewed.estimate_for_card


@app.command()
@with_selection
def main(
    labels: Annotated[
        str, typer.Argument(metavar="LABELS", help="The output of `label`, an export or a sink's folder.")
    ],
    *,
    out: Annotated[str, typer.Option(metavar="URL", help="The folder to write, on a disk or in a store.")],
    form: Annotated[
        SetFormat,
        typer.Option(
            "--format",
            help="Tar files (webdataset), folders for `datasets` (videofolder), or MP4 and text files (folder).",
        ),
    ] = Options.format,
    shard_size: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="CLIPS", help="How many clips a shard holds.")
    ] = Options.shard_size,
    size: Annotated[
        int | None, typer.Option(min=16, metavar="PIXELS", help="Scale down until the shorter side is this long.")
    ] = None,
    multiple_of: Annotated[
        int | None, typer.Option(min=1, max=4096, metavar="PIXELS", help="Crop until both sides divide by this.")
    ] = None,
    frames: Annotated[
        str | None, typer.Option(metavar="N,N", help="Give each clip the longest of these lengths that it fills.")
    ] = None,
    fps: Fps = None,
    crf: Annotated[
        int, typer.Option(min=1, max=51, metavar="N", help="x264's quality. Lower is better, and makes larger files.")
    ] = Encoding.crf,
    preset: Annotated[Preset, typer.Option(help="x264's speed. A slower one makes smaller files.")] = Encoding.preset,
    sound: Annotated[bool, typer.Option(help="Whether to keep the sound.")] = Encoding.sound,
    crop_borders: Annotated[
        bool, typer.Option("--crop-borders", help="Crop borders that are black in every frame of a clip.")
    ] = False,
    text: Annotated[
        str | None,
        typer.Option(
            "--text",
            metavar="TEXT",
            help='A task, or a template such as "{caption} {metadata.camera}". The default is the caption.',
        ),
    ] = None,
    events: Annotated[
        str | None, typer.Option(metavar="TASK", help="Cut one clip for each event of this task, with its text.")
    ] = None,
    drop_duplicates: Annotated[
        bool, typer.Option("--drop-duplicates", help="Keep only the best copy of the same footage.")
    ] = False,
    validation: Annotated[
        float,
        typer.Option(metavar="SHARE", help="Hold out this share of the source videos for validation, such as 0.02."),
    ] = 0,
    split_by: Annotated[
        str | None,
        typer.Option(
            metavar="KEY",
            help="For --validation of files that were cut beforehand: the metadata key that names their source.",
        ),
    ] = None,
    part: Annotated[
        str,
        typer.Option(metavar="I/N", help="Do only part I of N, counted from 0, to share the work among N machines."),
    ] = "0/1",
    update: Annotated[
        bool, typer.Option("--update", help="Make an existing set match the labels: add, rewrite and remove clips.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Let --update remove more than half of the set.")] = False,
    selection: Selection,
    references: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Leave out texts that it marks wrong, and estimate the rest in the card."),
    ] = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Cuts each labelled clip out of its source video. Needs no GPU and no Kafka. After an interruption, run the same
    command again to resume. Exits 1 if the set lacks a clip, unless --partial is given.
    """
    if not 0 <= validation < 1:
        raise typer.BadParameter(
            f"{validation:g} is not a share under 1; for 2%, write 0.02", param_hint="--validation"
        )
    encoding = Encoding(size, fps, crf, preset, sound, crop_borders, lengths(frames), multiple_of)
    chosen = Options(form, encoding, shard_size, validation, split_by, drop_duplicates, text, events)
    settings, share = options.configure(config, overrides), _part(part)
    with room_errors(), open_labels(labels, settings, selection) as rows:
        if not rows.tally.chosen and not (update and force):
            raise ConfigError(f"{labels} leaves nothing to pack ({rows.tally}); check it and the filters")
        rows.warn_of_a_mix()
        wrong, estimate = _review(references, rows, chosen) if references else ((), None)
        if len(wrong) == rows.tally.chosen and not (update and force):
            raise ConfigError(f"{references} marks the text of every clip wrong; label them again, or change --text")
        packing = Packing(rows, out, chosen, settings, update=update, without=wrong)
        print(f"{labels}: {rows.tally}")
        if wrong:
            print(f"clips left out, since {references} marks their text wrong: {len(wrong):,}")
        if update or dry_run:
            print(f"{out}: {(changes := packing.changes())}", flush=True)
            if dry_run:
                return
            if not force:
                refuse_mass_removal(changes, out)
        packed = packing.run(share, estimate)
    earlier = f", {packed.resumed:,} of them earlier" if packed.resumed else ""
    copies = f"; {packed.duplicates:,} near-duplicates" if drop_duplicates or packed.duplicates else ""
    print(f"{out}: {packed.clips:,} packed{earlier}{copies}")
    if packed.shards_left:
        print(f"shards left to other parts: {packed.shards_left:,}; the last part to end writes the index and the card")
    if packed.failed:
        print(f"not packed, as {FAILED} lists: {tally(packed.failed)}")
        if not selection.partial:
            print("the set lacks these clips; run the same command to try them again, or give --partial to accept that")
        if not selection.partial or not (packed.clips or share.total > 1):
            raise typer.Exit(1)
