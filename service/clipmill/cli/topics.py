"""`clipmill topics`."""

from typing import Annotated

import typer

from clipmill.cli import new_app
from clipmill.cli.options import Config, Overrides, configure

app = new_app(no_args_is_help=True)


@app.callback()
def _topics() -> None:
    """Run `clipmill topics create` once, before the first worker starts."""


@app.command()
def create(
    partitions: Annotated[
        int,
        typer.Option(
            min=1,
            metavar="N",
            help="The partitions of the jobs and results topics. At most N workers can share the jobs.",
        ),
    ] = 24,
    replication_factor: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="The copies of each partition. The default is the broker's, or up to 3 if that is 1.",
        ),
    ] = None,
    split: Annotated[
        bool, typer.Option("--split", help="Also create the topics that `clipmill splitter` needs.")
    ] = False,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Create the topics that are missing.

    The new topics keep their records for ever. Topics that exist are not changed.
    """
    from clipmill.kafka import create_topics
    from clipmill.kafka.client.topics import ensure_topics, splitter_topics

    settings = configure(config, overrides).kafka
    created = create_topics(settings, partitions, replication_factor)
    created += ensure_topics(settings, *splitter_topics(settings)) if split else []
    print(f"Created {', '.join(created)}." if created else "Every topic exists already.")
