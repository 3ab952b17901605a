"""The manual's links lead somewhere, and its examples run as written."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pyarrow.parquet as pq
import pytest
import yaml

from clipmill.recipes import load_recipe
from clipmill.settings.load import load_settings
from devtools.demo import SAMPLES
from devtools.places import CACHE, ROOT
from tests.support.scripted import CAPTION

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each link within the project, as a file and an anchor."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert not [
        (file, anchor) for file, anchor in links(page) if not file.exists() or (anchor and anchor not in anchors(file))
    ]


def test_the_index_lists_every_page_and_the_readme_few():
    index = ROOT / "docs" / "README.md"
    assert set(PAGES) - {file for file, _ in links(index)} == {ROOT / "README.md", index}
    assert len(re.findall(r"\]\(", prose(ROOT / "README.md"))) <= 10


def yaml_examples():
    for page in PAGES:
        blocks = re.findall(r"^```yaml\n(.*?)^```|\.yaml <<'END'\n(.*?)^END", page.read_text(), re.M | re.S)
        yield from (pytest.param(one or other, id=f"{page.stem}-{at}") for at, (one, other) in enumerate(blocks))


@pytest.mark.parametrize("text", [*yaml_examples()])
def test_every_example_of_a_recipe_settings_or_values_loads(text, tmp_path):
    (path := tmp_path / "example.yaml").write_text(text)
    keys = yaml.safe_load(text)
    if text.startswith("# values.yaml"):
        jsonschema.validate(keys, json.loads((ROOT / "helm" / "values.schema.json").read_text()))
    elif keys.keys() & {"tasks", "extends"}:
        assert not load_recipe(str(path)).warnings
    else:
        assert load_settings(path) != load_settings()


def test_the_readme_runs_as_written(tmp_path, topics, workers, remote_engine):
    """A scripted model stands in for the installed one, and the test does what the comments ask of the reader."""
    (clips := tmp_path / "data" / "clips").mkdir(parents=True)
    shutil.copy(workers.video, clips / "good.mp4")
    (clips / "cut-off.mp4").write_bytes(workers.video.read_bytes()[:200])
    _, _, *steps, _ = re.findall(r"^```sh\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
    review = json.dumps({"url": str(clips / "good.mp4"), "task": "caption", "right_answers": [CAPTION]})
    script = "trap 'kill $!; wait' EXIT\n" + "".join(steps)
    for written, run in {
        "localhost:9092": topics.settings.bootstrap_servers,
        "/data": str(clips.parent),
        "clipmill dlq replay": f"cp {workers.video} {clips}/cut-off.mp4; clipmill dlq replay",
        "cat > light.yaml": "clipmill status --wait; clipmill export labels.parquet; cat > light.yaml",
        "clipmill eval score": f"echo '{review}' > references.jsonl; clipmill eval score",
    }.items():
        assert written in script
        script = script.replace(written, run)
    environment = workers.environment() | remote_engine | {"PATH": PATH}
    run = subprocess.run(["bash", "-euc", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr

    rows = pq.read_table(tmp_path / "labels.parquet").to_pylist()
    assert [(row["caption"], row["light"], row["tag.primary_category"]) for row in rows] == [
        (CAPTION, CAPTION, "general")
    ] * 2
    assert "video_unreadable" in run.stdout and "answers are wrong (95% interval)" in run.stdout
    assert [path.read_text() for path in (tmp_path / "set" / "train").glob("*.txt")] == [CAPTION] * 2


@pytest.mark.timeout(1200)
def test_the_tutorial_runs_as_written(tmp_path, smolvlm):
    """The tests' own environment and sample clips stand in for what the tutorial installs. Two frames do for four."""
    if not SAMPLES.exists():
        pytest.skip("the sample clips are not installed; `make test` fetches them")
    (tmp_path / "samples").symlink_to(CACHE / "samples")
    tutorial = (ROOT / "docs" / "tutorial.md").read_text()
    install, *steps = re.findall(r"^```sh\n(.*?)^```", tutorial, re.M | re.S)
    assert "venv" in install and smolvlm in tutorial
    script = re.sub(r"^pip install .*", "", "".join(steps), flags=re.M)
    assert "max_frames: 4" in script
    script = script.replace("max_frames: 4", "min_frames: 2, max_frames: 2")
    environment = os.environ | {"PATH": PATH, "OMP_NUM_THREADS": "1"}  # other tests run beside it
    run = subprocess.run(["bash", "-euc", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr

    labels = [json.loads(line) for line in (tmp_path / "labels.jsonl").read_text().splitlines()]
    shots = {(Path(label["url"]).name, label["start_frame"], label["end_frame"]): label for label in labels}
    bikes = {("bikes.mp4", start, start + 48) for start in (76, 137, 187)}
    assert set(shots) == {("bigbuckbunny.mp4", 0, 80), ("bigbuckbunny.mp4", 81, 129), *bikes}
    assert all(label["details"]["claims"]["caption"] for label in labels)

    kept = [label for label in labels if "unsupported_claim" not in label["details"]["flags"]]
    assert f"set: {len(kept)} packed" in run.stdout
    rows = pq.read_table(tmp_path / "set" / "index.parquet").to_pylist()
    assert {row["job_id"]: (tmp_path / "set" / "train" / f"{row['key']}.txt").read_text() for row in rows} == {
        label["job_id"]: label["caption"] for label in kept if "bunny" not in label["url"]
    }
    assert {(row["frames"], row["width"], row["height"]) for row in rows} == {(49, 592, 256)}
    for name in ("shots.png", "frames.png", "report.html", *re.findall(r"^\| `(set/.*?)`", tutorial, re.M)):
        assert (tmp_path / name).is_file()
