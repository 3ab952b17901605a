import json

import pytest

from clipmill.errors import ConfigError
from tests.quality.outcomes import measured, second_pass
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


def compared(folder, before, after, *options):
    runs = write_jobs(folder / "before", before), write_jobs(folder / "after", after)
    return json.loads(clipmill(None, "eval", "compare", *runs, "--json", *options).stdout)


def test_runs_with_no_task_in_common_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="no task in common: the first has caption, tag, and the second mood"):
        compared(tmp_path, [result("lost")], [second_pass("lost", mood="calm")])
    assert compared(tmp_path, [result("lost")], [FAILED])["differences"][0]["after"] == "answer_invalid"


def test_a_clip_that_leaves_the_selection_is_changed_and_not_lost(tmp_path):
    [difference] = compared(tmp_path, BEFORE, AFTER, "--category", "human")["differences"]
    assert (difference["job_id"], difference["before"], difference["after"]) == ("broken", "result", "result")


def test_the_share_of_words_that_differ(tmp_path):
    pairs = [
        ("A cup.", "a cup", 0),
        ("", ".", 0),
        ("红色杯子", "蓝色杯子", 0.25),
        ("a cup", "the dog", 1),
        ("a dog", "a dog a dog a dog", 0.5),
        ("बिल्ली", "बिल्ला", 1),
        ({"a": "cup", "b": 2}, {"a": "mug", "b": 2}, 0.5),
        (None, "a cup", 1),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, None),
    ]
    runs = ([result(str(n), caption=pair[side]) for n, pair in enumerate(pairs)] for side in (0, 1))
    found = {one["job_id"]: one["changes"][0]["distance"] for one in compared(tmp_path, *runs)["differences"]}
    assert [found.get(str(n)) for n in range(len(pairs))] == [pair[2] for pair in pairs]
