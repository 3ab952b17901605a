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

# Each command names a module of this package, whose `app` holds it. The summaries stand here so that listing them
# imports nothing. A command's help is its summary, followed by its docstring.
GROUPS = {
    "Run the worker": {
        "topics": "Create the Kafka topics.",
        "worker": "Run the service that labels jobs from Kafka.",
        "submit": "Send a manifest's jobs to the workers.",
        "export": "Write the results to one Parquet, JSON Lines or CSV file.",
        "dlq": "List, show, replay or dismiss failed jobs (dead letters).",
    },
    "Watch a campaign": {
        "doctor": "Check Kafka, the stores, the recipe, the model and the GPUs.",
        "estimate": "Estimate the tokens and GPU hours that a manifest needs.",
        "status": "Show the progress, the rate and the time left.",
        "cancel": "Stop a submission.",
        "reconcile": "Check that every job of a manifest has a result.",
    },
    "Try it on this machine, without Kafka": {
        "label": "Caption and tag videos, and print the results.",
        "inspect": "Show the frames and prompts that the model gets for a clip.",
    },
    "Check the labels": {
        "report": "Write an HTML page that plays clips beside their labels.",
        "eval": "Score results, compare two runs, or make test clips.",
    },
    "Make a training set": {
        "split": "Cut videos into shots, and print a job for each shot.",
        "splitter": "Run the service that cuts submitted videos into shots.",
        "sink": "Run the service that writes results into Parquet files.",
        "pack": "Cut out the labelled clips, and write them as a dataset.",
    },
}
COMMANDS = {name: summary for group in GROUPS.values() for name, summary in group.items()}


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        from clipmill.cli.help import GroupedCommand

        own: typer.Typer = importlib.import_module(f"{__name__}.{cmd_name}").app
        for registered in own.registered_commands:
            registered.cls = GroupedCommand
        command = typer.main.get_command(own)
        command.name = cmd_name
        command.help = f"{COMMANDS[cmd_name]}\n\n{command.help or ''}".strip()
        return command

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for title, group in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in group.items()])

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
    """Caption and tag video clips, and turn them into a training set.

    Data goes to stdout, and logs and progress go to stderr. A command that cannot run, as with a wrong option or
    setting, exits 2. `clipmill COMMAND --help` describes a command and its options.
    """


def main() -> None:
    try:
        app(prog_name="clipmill")
    except ClipmillError as error:
        print(f"clipmill: {redact_text(str(error))}", file=sys.stderr)
        sys.exit(2)
