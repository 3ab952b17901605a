"""What a newcomer types first."""

import re
import tomllib

import pytest
from typer.testing import CliRunner

from clipmill.cli import COMMANDS, app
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
