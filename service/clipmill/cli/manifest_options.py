"""The options of every command that reads a manifest."""

from typing import Annotated

import typer

_PANEL = "Reading the manifest"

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
        help="What a column means, such as path=url, start=start_frame or start=metadata. May be repeated.",
        rich_help_panel=_PANEL,
    ),
]
Encoding = Annotated[
    str | None, typer.Option(help="The file's encoding, where it cannot be told, such as big5.", rich_help_panel=_PANEL)
]
Base = Annotated[
    str | None, typer.Option(help="The folder or URL that relative paths start from.", rich_help_panel=_PANEL)
]
