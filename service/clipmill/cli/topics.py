"""`clipmill topics`."""

from typing import Annotated

import typer

from clipmill.cli import new_app
from clipmill.cli.options import Config, Overrides, configure

app = new_app(no_args_is_help=True)


@app.callback()
def _topics() -> None:
    """Set up the Kafka topics."""


@app.command()
def create(
    partitions: Annotated[int, typer.Option(min=1, help="Of the jobs and the results; the most workers at once.")] = 24,
    replication_factor: Annotated[int | None, typer.Option(min=1, help="The default is the broker's.")] = None,
    split: Annotated[bool, typer.Option("--split", help="Also those that `clipmill splitter` needs.")] = False,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Create the topics that are missing, to keep their records for ever. Others are left as they are."""
    from clipmill.kafka import create_topics
    from clipmill.kafka.client.topics import ensure_topics, splitter_topics

    settings = configure(config, overrides).kafka
    created = create_topics(settings, partitions, replication_factor)
    created += ensure_topics(settings, *splitter_topics(settings)) if split else []
    print(f"Created {', '.join(created)}." if created else "Every topic exists already.")
