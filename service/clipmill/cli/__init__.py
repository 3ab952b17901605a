"""The `clipmill` command. Each subcommand's module loads only when it is used."""

import importlib
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from clipmill.errors import ClipmillError
from clipmill.redact import redact_text

# Each names a module of this package whose `app` holds the command.
COMMANDS = (
    "worker", "label", "inspect", "submit", "status", "reconcile", "export", "dlq", "report", "eval", "doctor",
    "topics",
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


# Rich tracebacks print local variables, which may hold credentials.
app = typer.Typer(cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _clipmill() -> None:
    """Caption and tag video clips. Data goes to stdout; logs and progress go to stderr."""


def main() -> None:
    try:
        app(prog_name="clipmill")
    except ClipmillError as error:
        print(f"clipmill: {redact_text(str(error))}", file=sys.stderr)
        sys.exit(2)
