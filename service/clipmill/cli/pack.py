"""`clipmill pack`: cut the labelled clips, and write them as a trainer loads them."""

import re
from fractions import Fraction
from typing import Annotated

import typer

from clipmill.cli import new_app, options
from clipmill.cli.selection_options import with_selection
from clipmill.dataset import Options, Part, SetFormat, pack
from clipmill.dataset.layout import FAILED
from clipmill.labels.selection import Selection
from clipmill.progress import tally
from clipmill.video.cut import Encoding, Preset

_MOST_FPS = 240

app = new_app()


def _part(text: str) -> Part:
    numbers = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not numbers or int(numbers[1]) >= int(numbers[2]):
        raise typer.BadParameter(f"{text!r} is not I/N with I from 0 to N-1, as in 0/2 and 1/2", param_hint="--part")
    return Part(int(numbers[1]), int(numbers[2]))


def _rate(text: str) -> Fraction:
    try:
        if 0.01 <= (rate := Fraction(text)) <= _MOST_FPS:
            return rate.limit_denominator(1001)
    except (ValueError, ZeroDivisionError):
        pass
    raise typer.BadParameter(f"{text!r} is not a rate from 0.01 to {_MOST_FPS}, such as 24, 12.5 or 30000/1001")


@app.command()
@with_selection
def main(
    labels: Annotated[
        str, typer.Argument(metavar="LABELS", help="The output of `label`, an export or a sink's folder.")
    ],
    *,
    out: Annotated[str, typer.Option(metavar="URL", help="The folder to write, on a disk or in a store.")],
    form: Annotated[
        SetFormat, typer.Option("--format", help="Write tar files (webdataset) or folders of MP4 files (videofolder).")
    ] = Options.format,
    shard_size: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="CLIPS", help="How many clips a shard holds.")
    ] = Options.shard_size,
    size: Annotated[
        int | None, typer.Option(min=16, metavar="PIXELS", help="Scale down until the shorter side is this long.")
    ] = None,
    fps: Annotated[
        Fraction | None,
        typer.Option(
            parser=_rate,
            metavar="RATE",
            help="Resample to this constant frame rate. By default each frame keeps its time.",
        ),
    ] = None,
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
        typer.Option(metavar="TASK", help="Use this task's answer as a clip's text, instead of the caption."),
    ] = None,
    drop_duplicates: Annotated[
        bool, typer.Option("--drop-duplicates", help="Keep one clip of each group that looks the same.")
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
    selection: Selection,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Takes each clip's latest result, and cuts the clip out of its source video. Needs no GPU and no Kafka. After an
    interruption, run the same command again to resume. Exits 1 if no clip could be cut.
    """
    if not 0 <= validation < 1:
        raise typer.BadParameter(
            f"{validation:g} is not a share under 1; for 2%, write 0.02", param_hint="--validation"
        )
    encoding = Encoding(size, fps, crf, preset, sound, crop_borders)
    chosen = Options(form, encoding, shard_size, validation, split_by, drop_duplicates, text)
    packed = pack(labels, out, chosen, selection, _part(part), options.configure(config, overrides))
    print(f"{labels}: {packed.labels}" + (f"; {packed.duplicates:,} near-duplicates" if drop_duplicates else ""))
    print(f"{out}: {packed.clips:,} packed" + (f", {packed.resumed:,} of them earlier" if packed.resumed else ""))
    if packed.failed:
        print(f"not packed, as {FAILED} lists: {tally(packed.failed)}")
    if packed.shards_left:
        print(f"shards left to other parts: {packed.shards_left:,}; the last part to end writes the index and the card")
    if packed.failed and not packed.clips:
        raise typer.Exit(1)
