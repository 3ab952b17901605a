"""The report's section on similar clips, and its order under `--like`."""

import re

import numpy as np

from clipmill import engines
from clipmill.labels.reading import open_labels
from clipmill.labels.selection import Selection
from clipmill.quality.report import similar
from clipmill.settings import Settings
from tests.quality.outcomes import MARKUP
from tests.support.campaigns import clipmill, result, write_jobs
from tests.support.vectors import embedded, turned, unit
from tests.support.videos import write_video

ANGLES = {"a": 0, "copy": 5, "take": 22, "other": 120}


def similar_clips(path, rows, **selection):
    with open_labels(write_jobs(path / "labels.jsonl", rows), Settings(), Selection(**selection)) as labels:
        return similar.similar_clips(labels)


def clips(**fields):
    """The longer of two is kept, so they are in that order."""
    return [embedded(name, turned(angle), end_frame=59 - angle // 4, **fields) for name, angle in ANGLES.items()]


def test_each_threshold_has_the_groups_that_distinct_would_make(tmp_path):
    found = similar_clips(tmp_path, [*clips(), result("plain")], distinct=0.999)
    assert (found.clips, found.lacking) == (4, 1)
    assert [
        (each.least, each.kept, each.share, [[one.job_id for one, _ in group.shown] for group in each.groups])
        for each in found.thresholds[:5]
    ] == [
        (0.999, 4, 0, []),
        (0.99, 3, 0.5, [["a", "copy"]]),
        (0.97, 3, 0.5, [["a", "copy"]]),
        (0.95, 3, 0.75, [["a", "copy"]]),
        (0.9, 2, 0.75, [["a", "copy", "take"]]),
    ]


def test_a_large_set_is_searched_whole_for_the_neighbours_of_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(similar, "WHOLE_ROWS", 300)
    monkeypatch.setattr(similar, "_SEEDS", 10)
    twice = np.repeat(unit(np.random.default_rng(0).normal(size=(500, 64))), 2, axis=0)
    first = similar_clips(tmp_path, [embedded(str(n), vector) for n, vector in enumerate(twice)]).thresholds[0]
    assert (first.kept, first.share, len(first.groups)) == (None, 1, 3)
    assert all(len({int(one.job_id) // 2 for one, _ in group.shown}) == 1 for group in first.groups)


def test_two_models_are_named_in_the_section_and_no_vector_is_on_the_page(tmp_path):
    rows = write_jobs(tmp_path / "labels.jsonl", [*clips(), embedded("b", [0.123456, 1], by="clip", alone=True)])
    clipmill(None, "report", rows, "--out", tmp_path / "r.html", "--no-thumbnails")
    page = (tmp_path / "r.html").read_text()
    assert "1 by clip@r1, 4 by siglip@r1" in page and "a vector by clip" in page and "0.123456" not in page


def test_a_browser_shows_the_groups_and_the_nearest_first(open_report, tmp_path, monkeypatch):
    monkeypatch.setattr(engines, "embed_text", lambda settings, text: turned(30))
    rows = clips(url=str(write_video(tmp_path / "a.mp4", 60)))
    rows[1] |= {"job_id": MARKUP, "tag": {"primary_category": "unsafe"}}
    page = open_report(rows, "--like", MARKUP, "--limit", 3, "--preview-mb", 0.2)
    assert page.locator(".card:visible .id").all_inner_texts() == ["take", MARKUP, "a"]
    assert page.locator(".similarity").first.inner_text() == "similarity 0.990"
    page.click("#similar summary")
    assert "keeps 2 of 3" in page.locator("#similar h2").first.inner_text()
    stills = page.locator("#similar section").last.locator("img")
    assert stills.evaluate_all("all => all.map((one) => one.naturalWidth)") == [160] * 3
    assert stills.evaluate_all("all => all.map((one) => getComputedStyle(one).filter != 'none')") == [0, 1, 0]
    embedded_bytes = sum(map(len, re.findall(r'base64,([^"]*)', (tmp_path / "report.html").read_text())))
    assert embedded_bytes <= 200_000
