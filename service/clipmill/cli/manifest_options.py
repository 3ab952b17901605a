"""The options of every command that reads a manifest."""

from typing import Annotated

import typer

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
    ),
]
Encoding = Annotated[str | None, typer.Option(help="The manifest's encoding, where it cannot be told, such as big5.")]
Base = Annotated[str | None, typer.Option(help="The folder or URL that the manifest's relative paths start from.")]
