"""The context is too short only for what a recipe can really ask for."""

from pathlib import Path

import pytest

from clipmill.doctor.finding import Level
from clipmill.doctor.model import _check_recipe
from clipmill.recipes import load_recipe
from clipmill.settings.engine import MAIN
from tests.support.scripted import ScriptedEngine

STAND_IN = Path(__file__).parents[2] / "devtools" / "stand-in.yaml"


@pytest.mark.parametrize(("frames", "level"), [("4", Level.OK), ("64", Level.WARNING), ("null", Level.WARNING)])
def test_max_frames_bounds_the_tokens_that_a_recipe_asks_for(tmp_path, frames, level):
    (path := tmp_path / "recipe.yaml").write_text(STAND_IN.read_text().replace("frames: 4", f"frames: {frames}"))
    [finding] = _check_recipe(load_recipe(str(path)), MAIN, ScriptedEngine(context_length=8192).model)
    assert finding.level is level
