"""`clipmill sink`: write results into Parquet files as they come."""

import asyncio
from typing import Annotated

import typer
from pydantic import ByteSize, TypeAdapter, ValidationError

from clipmill.cli import new_app, options
from clipmill.services.service import serve
from clipmill.services.sink.sink import Sink
from clipmill.storage.output import locate

app = new_app()


def _size(text: str) -> int:
    try:
        return int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        raise typer.BadParameter(f"{text!r} is not a size such as 64MiB") from None


@app.command()
def main(
    url: Annotated[
        str,
        typer.Argument(metavar="URL", help="The folder to write, on a disk or in a store, such as s3://bucket/labels."),
    ],
    roll_size: Annotated[
        str,
        typer.Option(metavar="SIZE", help="Write a file once the unwritten results reach this size, as JSON."),
    ] = "64MiB",
    roll_seconds: Annotated[
        float,
        typer.Option(min=0, metavar="S", help="Also write a file once its oldest result has waited this many seconds."),
    ] = 300,
    http: Annotated[bool, typer.Option("--http", help="Serve /healthz, /readyz and /metrics on http.port.")] = False,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Writes each result exactly once, and runs until SIGTERM. Further sinks on one folder stand by."""
    roll_bytes = _size(roll_size)
    settings = options.configure(config, overrides)
    sink = Sink(locate(url, settings.sources, retrying=False), settings, roll_bytes, roll_seconds)
    raise typer.Exit(serve(sink, lambda: asyncio.to_thread(sink.run), settings.http if http else None))
