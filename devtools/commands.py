"""The reference of the commands, from the same texts that `--help` shows."""

import re
from collections.abc import Iterator
from typing import Any

import typer

from clipmill.cli import GROUPS, app

_EVERYWHERE = ("config", "overrides")
_CODE = re.compile(r"(`[^`]*`)|(--[a-z][a-z-]*|\$[A-Z_]+|[\w.]+=\w+)")
# `--help` ends an option's text with such notes, in brackets.
_NOTES = {
    r"required": "Required.",
    r"default: (.+)": r"The default is `\1`.",
    r"x>=(.+)": r"At least \1.",
    r"(.+)<=x<=(.+)": r"From \1 to \2.",
}


def commands_reference() -> str:
    root: Any = typer.main.get_command(app)
    top = typer.Context(root, info_name="clipmill")
    lines = ["", *_paragraphs(root.help), "| To | Use |", "| --- | --- |"]
    for title, group in GROUPS.items():
        lines.append(f"| {title} | {', '.join(f'[`{name}`](#{name})' for name in group)} |")
    worker = root.get_command(top, "worker")
    lines += ["", "## Options of every command", ""]
    lines += _table([*worker.params, worker.get_help_option(top)], top)
    lines += ["`clipmill --version` shows the version.", ""]
    for title, group in GROUPS.items():
        lines += [f"## {title}", ""]
        for name in group:
            lines += _command(root.get_command(top, name), top)
    return "\n".join(lines)


def _command(command: Any, parent: typer.Context) -> Iterator[str]:
    context = typer.Context(command, parent, info_name=command.name)
    path = context.command_path.removeprefix("clipmill ")
    yield from (f"{'#' * (2 + len(path.split()))} `{path}`", "")
    inner = getattr(command, "commands", {})
    if not inner:
        usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
        yield from ("```text", re.sub("[{}]", "", usage), "```", "")
    yield from _paragraphs(command.help)
    if own := [parameter for parameter in command.params if parameter.name not in _EVERYWHERE]:
        yield from _table(own, context)
    for each in inner.values():
        yield from _command(each, context)


def _table(parameters: list[Any], context: typer.Context) -> Iterator[str]:
    yield from ("| Argument or option | Meaning |", "| --- | --- |")
    for parameter in parameters:
        written, meaning = parameter.get_help_record(context)
        if parameter.param_type_name == "argument":
            written = parameter.metavar
        notes = meaning.removeprefix(parameter.help).strip(" []").split("; ")
        cells = (f"`{written}`", " ".join([_marked(parameter.help), *map(_in_words, filter(None, notes))]))
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
    yield ""


def _in_words(note: str) -> str:
    return next((found.expand(words) for form, words in _NOTES.items() if (found := re.fullmatch(form, note))), note)


def _paragraphs(text: str) -> Iterator[str]:
    for paragraph in text.split("\n\n"):
        yield from (_marked(paragraph), "")


def _marked(text: str) -> str:
    return _CODE.sub(lambda found: found[1] or f"`{found[2]}`", text)
