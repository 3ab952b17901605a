import json
from pathlib import Path

import pytest
import yaml

from clipmill.recipes.load import BUILT_IN
from devtools.generate import generated_files
from tests.support.schemas import published

SAMPLES = Path(__file__).parent / "samples"


def test_generated_files_follow_the_code():
    stale = [path.name for path, text in generated_files().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run `make generate`"


def test_the_samples_are_valid_under_the_published_schemas():
    for line in (SAMPLES / "jobs-v1.jsonl").read_bytes().splitlines():
        published("job").validate(json.loads(line))
    for name in ("result", "failure"):
        published(name).validate(json.loads((SAMPLES / f"{name}-v1.json").read_bytes()))
    for path in (*BUILT_IN.values(), SAMPLES / "recipe-v1.yaml"):
        published("recipe").validate(yaml.safe_load(path.read_bytes()))


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("job", {}),
        ("job", {"url": "a", "start_fram": 1}),
        ("job", {"url": "a", "start_frame": -1}),
        ("job", {"url": "a", "start_frame": 1, "end_seconds": 2}),
        ("result", json.loads((SAMPLES / "failure-v1.json").read_bytes())),
        ("recipe", {"tasks": {"caption": {"language": "Chinese"}}}),
    ],
)
def test_the_published_schemas_refuse_what_the_code_refuses(name, wrong):
    assert not published(name).is_valid(wrong)
