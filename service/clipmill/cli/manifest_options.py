"""The options of every command that reads a manifest."""

import sys
from contextlib import AbstractContextManager
from typing import Annotated

import typer

from clipmill.manifests import Manifest, ReadingOptions, open_manifest
from clipmill.progress import warn
from clipmill.settings import Settings

Source = Annotated[
    str,
    typer.Argument(
        metavar="MANIFEST",
        help="JSON Lines, JSON, CSV, TSV, Parquet, a list of URLs, a folder, a store prefix, or - for standard input.",
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="NAME=FIELD",
        help="What a column means, such as data.video=url, span=range_seconds or start=metadata. May be repeated.",
    ),
]
Encoding = Annotated[str | None, typer.Option(help="The manifest's encoding, where it cannot be told, such as big5.")]
Base = Annotated[str | None, typer.Option(help="The folder or URL that the manifest's relative paths start from.")]
UrlTemplate = Annotated[
    str | None, typer.Option(metavar="TEMPLATE", help="Builds each URL from columns, such as '/data/{youtube_id}.mp4'.")
]


def opened(
    source: str,
    settings: Settings,
    columns: Columns = None,
    encoding: Encoding = None,
    base: Base = None,
    url_template: UrlTemplate = None,
    *,
    run_here: bool = False,
) -> AbstractContextManager[Manifest]:
    """`run_here` says that this process will open the videos itself."""
    command = sys.argv[1:] if any(word.endswith(source) for word in sys.argv[1:]) else ()
    options = ReadingOptions(columns or (), encoding, base, url_template, run_here, settings.sources, command)
    return open_manifest(source, options, warn)
