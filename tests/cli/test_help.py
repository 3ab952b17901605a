"""What a newcomer types first."""

import re
import subprocess
import sys
import tomllib

import pytest
import typer
from typer.testing import CliRunner

from clipmill.cli import COMMANDS, GROUPS, app
from devtools.places import ROOT


def test_version_is_the_package_s():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert CliRunner().invoke(app, ["--version"]).stdout == f"clipmill {project['version']}\n"


def test_a_misspelt_command_names_the_nearest():
    run = CliRunner().invoke(app, ["lable", "a.mp4"])
    assert run.exit_code == 2
    assert "'label'" in run.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_no_value_after_a_flag(command):
    run = CliRunner().invoke(app, [command, "--help"])
    assert run.exit_code == 0
    assert re.search(r"--help +Show this message", run.stdout)


def test_commands_are_listed_by_task_each_on_one_whole_line():
    listing = CliRunner().invoke(app, ["--help"], terminal_width=78).stdout
    for title, group in GROUPS.items():
        assert f"{title}:\n" + "".join(f"  {name:<9}  {summary}\n" for name, summary in group.items()) in listing


@pytest.mark.parametrize("group", ["dlq", "eval", "topics"])
def test_no_subcommands_summary_is_cut_off(group):
    lines = CliRunner().invoke(app, [group, "--help"], terminal_width=78).stdout.partition("Commands:\n")[2]
    assert re.fullmatch(r"(  \w+  +[A-Z][^.\n]+\.\n)+", lines)


def test_listing_the_commands_imports_none_of_them():
    code = "import sys; from clipmill.cli import app; app(['--help'], standalone_mode=False); print(*sys.modules)"
    assert "clipmill.cli." not in subprocess.check_output([sys.executable, "-c", code], text=True)


def options_of(command, *path):
    for parameter in command.params:
        flags = (*parameter.opts, *parameter.secondary_opts)
        yield from ((" ".join(path), flag) for flag in flags if flag.startswith("--"))
    for name in command.list_commands(None) if hasattr(command, "list_commands") else ():
        yield from options_of(command.get_command(None, name), *path, name)


def test_the_reference_has_every_option_under_its_command():
    page = (ROOT / "docs" / "reference" / "commands.md").read_text(encoding="utf-8")
    common, *parts = re.split(r"(?m)^#+ `(.+)`$", page)
    sections = dict(zip(parts[::2], parts[1::2], strict=True)) | {"": ""}
    options = list(options_of(typer.main.get_command(app)))
    assert len(options) > 100
    for command, flag in options:
        assert re.search(rf"[` ]{flag}[` ]", common + sections[command]), (command, flag)


@pytest.mark.parametrize(
    "command", [*sorted(COMMANDS.keys() - {"eval", "dlq"}), "eval score", "eval compare", "dlq replay"]
)
def test_no_heading_has_a_wall_of_flags(command):
    text = CliRunner().invoke(app, [*command.split(), "--help"]).stdout
    counts = [len(re.findall(r"^  --[a-z]", section, re.M)) for section in text.split("\n\n")]
    assert 0 < max(counts) <= 9
