"""The options of every command that reads a manifest."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from clipmill.cli.option_group import option_group
from clipmill.errors import ConfigError
from clipmill.manifests import Manifest, ReadingOptions, open_manifest
from clipmill.progress import warn
from clipmill.settings import Settings

if TYPE_CHECKING:
    from clipmill.labels.selection import Selection

Source = Annotated[
    str,
    typer.Argument(
        metavar="MANIFEST",
        help="The clips, as JSON Lines, JSON, CSV, TSV, Parquet, a list of URLs, a folder, a store prefix, "
        "results to label again, or - for standard input.",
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
    source: str,
    settings: Settings,
    reading: ReadingOptions,
    *,
    recipe: str | None = None,
    selection: "Selection | None" = None,
    run_here: bool = False,
    check_ids: bool = False,
) -> Iterator[Manifest]:
    """`run_here` says that this process will open the videos itself. `check_ids` stands in for `validate`.

    Results are read through their view. Their failures are left out once the user gives a `recipe` or a `selection`,
    since the result of a later pass would hide them. DuckDB is slow to import, and few commands need it.
    """
    with ExitStack() as stack:
        reading = replace(reading, run_here=run_here, sources=settings.sources)
        manifest = stack.enter_context(open_manifest(source, reading, warn))
        chooses, chosen = selection is not None and selection.chooses, None
        if outcomes := manifest.outcomes_source():
            from clipmill.labels.second_pass import chosen_clips

            failures = not (recipe or chooses)
            chosen = stack.enter_context(chosen_clips(outcomes, manifest.name, settings, selection, failures=failures))
        if chosen:
            manifest.read_instead(chosen)
        elif chooses:
            raise ConfigError(
                f"--where and the other filters choose among results, and {manifest.name} is no output of `label`, "
                "export as JSON Lines or Parquet, or sink's folder. To draw from another list, give --sample"
            )
        if check_ids:
            from clipmill.manifests.validation import refuse_shared_ids

            refuse_shared_ids(manifest)
        yield manifest
