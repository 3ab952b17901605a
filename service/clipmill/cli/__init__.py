"""The `clipmill` command. Each subcommand's module loads only when it is used."""

import importlib
import sys
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from clipmill.errors import ClipmillError
from clipmill.nearest import unknown
from clipmill.redact import redact_text

# Each names a module of this package whose `app` holds the command.
COMMANDS = (
    "worker", "splitter", "sink", "label", "inspect", "split", "estimate", "submit", "status", "cancel", "reconcile",
    "export", "pack", "dlq", "report", "eval", "doctor", "topics",
)  # fmt: skip


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        command = typer.main.get_command(importlib.import_module(f"{__name__}.{cmd_name}").app)
        command.name = cmd_name
        return command

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in COMMANDS:
            ctx.fail(unknown("command", args[0], COMMANDS))
        return super().resolve_command(ctx, args)


def new_app(**options: Any) -> typer.Typer:
    # Rich's help shows a flag as if it took a value, and its tracebacks print variables, which may hold credentials.
    return typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False, **options)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"clipmill {version('clipmill')}")
        raise typer.Exit


app = new_app(cls=_Commands, no_args_is_help=True)


@app.callback()
def _clipmill(
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Caption and tag video clips. Data goes to stdout; logs and progress go to stderr."""


def main() -> None:
    try:
        app(prog_name="clipmill")
    except ClipmillError as error:
        print(f"clipmill: {redact_text(str(error))}", file=sys.stderr)
        sys.exit(2)
