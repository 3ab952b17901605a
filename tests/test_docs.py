"""The manual's links lead somewhere, and its tutorial runs as written."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from devtools.demo import SAMPLES
from devtools.places import CACHE, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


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


def test_the_readme_lists_every_page():
    assert set(PAGES) - {file for file, _ in links(ROOT / "README.md")} == {ROOT / "README.md"}


@pytest.mark.timeout(1200)
def test_the_tutorial_runs_as_written(tmp_path, smolvlm):
    """The tests' own environment and sample clips stand in for what the tutorial installs."""
    if not SAMPLES.exists():
        pytest.skip("the sample clips are not installed; `make test` fetches them")
    (tmp_path / "samples").symlink_to(CACHE / "samples")
    tutorial = (ROOT / "docs" / "tutorial.md").read_text()
    install, *steps = re.findall(r"^```sh\n(.*?)^```", tutorial, re.M | re.S)
    assert "venv" in install and smolvlm in tutorial
    script = re.sub(r"^pip install .*", "", "".join(steps), flags=re.M)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"}  # other tests run beside it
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
