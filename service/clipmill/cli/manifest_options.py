"""The options of every command that reads a manifest."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated

import typer

from clipmill.cli.option_group import option_group
from clipmill.manifests import Manifest, ReadingOptions, open_manifest
from clipmill.progress import warn
from clipmill.settings import Settings

Source = Annotated[
    str,
    typer.Argument(
        metavar="MANIFEST",
        help="The clips, as JSON Lines, JSON, CSV, TSV, Parquet, a list of URLs, a folder, a store prefix, "
        "or - for standard input.",
    ),
]


@option_group("reading")
def with_reading(
    columns: Annotated[
        list[str] | None,
        typer.Option(
            "--column",
            metavar="NAME=FIELD",
            help="Say which field of a job a manifest's column holds, such as data.video=url, span=range_seconds "
            "or start=metadata. May be repeated.",
        ),
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The manifest's text encoding, such as big5. By default it is detected."),
    ] = None,
    base: Annotated[
        str | None, typer.Option(metavar="URL", help="The folder or URL that the manifest's relative paths start from.")
    ] = None,
    url_template: Annotated[
        str | None,
        typer.Option(metavar="TEMPLATE", help="Build each URL from a row's columns, such as '/data/{youtube_id}.mp4'."),
    ] = None,
) -> ReadingOptions:
    return ReadingOptions(columns or (), encoding, base, url_template)


@contextmanager
def opened(
    source: str, settings: Settings, reading: ReadingOptions, *, run_here: bool = False, check_ids: bool = False
) -> Iterator[Manifest]:
    """`run_here` says that this process will open the videos itself. `check_ids` stands in for `validate`."""
    with open_manifest(source, replace(reading, run_here=run_here, sources=settings.sources), warn) as manifest:
        if check_ids:
            from clipmill.manifests.validation import refuse_shared_ids  # DuckDB is slow to import.

            refuse_shared_ids(manifest)
        yield manifest
