import json

import pytest

from tests.quality.outcomes import measured
from tests.support.campaigns import clipmill, result, write_jobs

FAILED = {"job_id": "lost", "url": "s3://clips/lost.mp4", "error": {"code": "answer_invalid", "message": "cut off"}}
BEFORE = [result(name) for name in ("same", "reworded", "rewritten", "mended", "broken", "lost")]
AFTER = [
    result("same", recipe="bbbb"),
    result("reworded", caption="A robot arm lifts a mug."),
    result("rewritten", caption="一只狗在跑。"),
    result("mended", "ego"),
    result("broken", "human"),
    result("new"),
    FAILED,
]


@pytest.fixture
def compare(tmp_path):
    runs = write_jobs(tmp_path / "before", BEFORE), write_jobs(tmp_path / "after", AFTER)
    references = [
        {"job_id": "mended", "category": "ego"},
        {"job_id": "broken", "category": "robot"},
        {"url": "s3://clips/rewritten.mp4", "must_mention": ["robot", "cup"]},
    ]
    write_jobs(tmp_path / "references", references)
    return lambda *options: clipmill(None, "eval", "compare", *runs, *options).stdout


def test_the_worst_differences_come_first(compare):
    compared = json.loads(compare("--json"))
    order = [difference["job_id"] for difference in compared["differences"]]
    assert order == ["lost", "mended", "broken", "new", "rewritten", "reworded"]
    assert (compared["jobs"], compared["in_both"], compared["verdict"]) == (7, 6, None)
    assert compared["tasks"]["tag"] == {"compared": 5, "changed": 2, "new_category": 2}
    assert compared["after"]["failures"] == {"answer_invalid": 1}


def test_references_put_what_got_worse_first_and_what_got_better_last(compare, tmp_path):
    compared = json.loads(compare("--json", "--references", tmp_path / "references"))
    order = [(difference["job_id"], difference["worse_by"]) for difference in compared["differences"]]
    assert order == [("rewritten", 2), ("broken", 1), ("lost", 0), ("new", 0), ("reworded", 0), ("mended", -1)]
    assert compared["verdict"] == {"better": 1, "worse": 2, "luck": pytest.approx(1)}


def test_tables_show_both_runs_and_only_the_worst(compare, tmp_path):
    text = compare("--references", tmp_path / "references", "--worst", 1)
    assert ["facts", "right", "in", "caption", "100.0%", "0.0%"] in [line.split() for line in text.splitlines()]
    assert "1 of 6" in text
    assert "- A robot arm lifts a cup.\n    + 一只狗在跑。" in text
    assert "mug" not in text


def test_an_answer_that_nobody_has_judged_is_no_gain_and_a_skipped_clip_is_a_loss(tmp_path):
    marks = {"schema_version": 2, "right_answers": ["A cup."], "wrong_answers": ["A dog."]}
    references = write_jobs(tmp_path / "references", [marks | {"job_id": name} for name in "abc"])
    before = [result("a", caption="A dog."), result("b", caption="A dog."), result("c", caption="A cup.")]
    after = [result("a", caption="A cat."), result("b", caption="a cup."), measured("c", "motion")]
    runs = write_jobs(tmp_path / "before", before), write_jobs(tmp_path / "after", after)
    compared = json.loads(clipmill(None, "eval", "compare", *runs, "--references", references, "--json").stdout)
    assert [(one["job_id"], one["after"], one["worse_by"]) for one in compared["differences"]] == [
        ("c", "skipped: motion", 1),
        ("a", "result", 0),
        ("b", "result", -1),
    ]
    assert (compared["after"]["skipped"], compared["after"]["failures"]) == ({"motion": 1}, {})
