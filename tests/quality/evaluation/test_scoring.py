import json

import pytest

from clipmill.errors import ConfigError
from tests.quality.outcomes import measured, second_pass, verified
from tests.support.campaigns import clipmill, publish_results, result, write_jobs


def failure(job_id, code="video_unreadable"):
    return {"job_id": job_id, "url": f"s3://clips/{job_id}.mp4", "error": {"code": code, "message": "no"}}


@pytest.fixture
def score(tmp_path):
    def score(references, outcomes, *options, as_json=True):
        files = write_jobs(tmp_path / "references", references), write_jobs(tmp_path / "results", outcomes)
        output = clipmill(None, "eval", "score", *files, *options, *["--json"] * as_json).stdout
        return json.loads(output) if as_json else output

    return score


def test_a_skipped_clip_counts_as_wrong_by_its_rule(score):
    scored = score([{"job_id": "a", "category": "robot"}], [measured("a", "motion")])
    assert scored["unanswered"] == {"skipped: motion": 1}
    assert scored["categories"]["tag"]["right"] == 0


def test_what_each_threshold_keeps_and_catches(score):
    outcomes = [
        verified(name, {"A cup.": 0.9, text: p})
        for name, text, p in zip("abcd", ["A dog.", "A dog.", "A mug.", "A mug."], [0.1, 0.6, 0.3, 0.8], strict=True)
    ]
    references = [{"job_id": name, "must_not_mention": ["dog"]} for name in "abc"]
    references.append({"schema_version": 2, "job_id": "d", "wrong_answers": ["Another text."]})
    scored = score(references, outcomes)
    assert scored["verdicts"] == {"caption": {"changed": 1}}
    [table] = scored["thresholds"]
    assert (table["task"], table["by"], table["right"], table["wrong"]) == ("caption", "support", 1, 2)
    steps = {step["threshold"]: (step["right_kept"], step["wrong_caught"]) for step in table["steps"]}
    assert [steps[threshold] for threshold in (0.1, 0.3, 0.4, 0.7)] == [(1, 0), (1, 1), (0, 1), (0, 2)]
    printed = " ".join(score(references, outcomes, as_json=False).split())
    assert "0.3 2 of 3 (67%) 1 of 1 (100%) 1 of 2 (50%) 1 of 2 (50%)" in printed


def test_the_latest_result_counts_wherever_it_stands(score):
    new, old = result("a", "ego"), result("a")
    new["details"]["labelled_at"], old["details"]["labelled_at"] = "2026-02-01T00:00:00Z", "2026-01-01T00:00:00Z"
    assert score([{"job_id": "a", "category": "ego"}], [new, old])["mistakes"] == []


def test_references_without_a_result_count_as_wrong(score):
    truth = {"a": "Robot", "b": "robot", "c": "human", "d": "human", "e": "robot"}
    references = [{"job_id": name, "category": it, "must_not_mention": ["dog"]} for name, it in truth.items()]
    scored = score(references, [result("a"), result("b", "ego"), result("c", "human"), failure("d"), result("other")])
    assert scored["unanswered"] == {"video_unreadable": 1, "no_outcome": 1}
    assert scored["categories"]["tag"] == {
        "total": 5,
        "right": 2,
        "accuracy": 0.4,
        "chance": 0.6,
        "luck": pytest.approx(1 - 0.4**5 - 5 * 0.6 * 0.4**4),
        "confusion": {"robot": {"robot": 1, "ego": 1}, "human": {"human": 1}},
        "unanswered": {"human": 1, "robot": 1},
    }
    assert scored["facts"]["caption"] == {"total": 5, "right": 3, "missed": 0, "forbidden": 0, "unanswered": 2}
    assert [mistake["clip"] for mistake in scored["mistakes"]] == ["b", "d", "e"]


def test_facts_are_checked_in_the_named_task_and_the_worst_mistake_comes_first(score):
    references = [
        {"job_id": "a", "must_mention": ["cup", "table"]},
        {"job_id": "a", "task": "zh", "must_mention": ["杯子", "红色"], "must_not_mention": ["狗", "猫"]},
        {"job_id": "a", "task": "tag", "must_mention": ["kitchen"]},
        {"job_id": "a", "task": "summary", "must_mention": ["cup"]},
    ]
    scored = score(references, [result("a", zh="一只狗叼起杯子。")])
    assert [(one["line"], one["missed"], one["forbidden"], one["unanswered"]) for one in scored["mistakes"]] == [
        (2, ["红色"], ["狗"], None),
        (1, ["table"], [], None),
        (4, [], [], "task_not_run"),
    ]


def test_the_latest_result_counts_and_a_failure_does_not_undo_it(score):
    scored = score([{"job_id": "a", "category": "ego"}], [result("a"), result("a", "ego"), failure("a")])
    assert scored["mistakes"] == []


def test_a_url_and_range_name_one_clip(score):
    url = "s3://clips/long.mp4"
    outcomes = [
        result("a", url=url),
        result("b", "ego", url=url, start_frame=300, end_frame=590, flags=["range_clamped"]),
    ]
    references = [
        {"url": url, "start_frame": 0, "end_frame": 299, "category": "robot"},
        {"url": url, "start_frame": 300, "end_frame": 599, "category": "ego"},
        {"url": url, "start_frame": 0, "end_frame": 100, "category": "robot"},
    ]
    assert [(one["line"], one["unanswered"]) for one in score(references, outcomes)["mistakes"]] == [(3, "no_outcome")]
    with pytest.raises(ConfigError, match="fits the jobs 'a' and 'c'"):
        score([{"url": url, "category": "robot"}], [*outcomes, result("c", url=url, end_frame=99)])


def test_the_task_is_never_guessed(score):
    two = result("a", place={"primary_category": "home"})
    two["sport"] = two.pop("tag")
    with pytest.raises(ConfigError, match="could be about place or sport"):
        score([{"job_id": "a", "category": "home"}], [two])
    with pytest.raises(ConfigError, match="the task 'caption' has none"):
        score([{"job_id": "a", "task": "caption", "category": "home"}], [two])
    del two["sport"]
    assert score([{"job_id": "a", "category": "home"}], [two])["categories"]["place"]["right"] == 1


@pytest.mark.parametrize("more", [0, 10])
def test_tables_show_answers_as_text(score, more):
    references = [{"job_id": "a", "category": "robot", "must_mention": ["cup"]}, {"job_id": "b", "category": "robot"}]
    references += [{"job_id": str(number), "category": f"kind {number}"} for number in range(more)]
    text = score(references, [result("a", "[/bold]", caption="\x1b[2J:dog: 狗"), result("b")], as_json=False)
    assert "\x1b" not in text
    assert "is 'robot', answered '[/bold]'" in text
    assert ":dog: 狗" in text
    rows = [line.split() for line in text.splitlines()]
    assert ["tag", "1", "of", str(2 + more)] in [row[:4] for row in rows]
    assert (["robot", "robot:", "1;", "[/bold]:", "1"] if more else ["robot", "1", "1"]) in rows


def test_results_are_read_from_kafka_by_default(topics, tmp_path):
    publish_results(topics, result("a"), result("b", "ego"))
    references = write_jobs(tmp_path / "references", [{"job_id": name, "category": "robot"} for name in "abc"])
    scored = json.loads(clipmill(topics, "eval", "score", references, "--json").stdout)
    assert scored["categories"]["tag"]["confusion"] == {"robot": {"robot": 1, "ego": 1}}
    assert scored["unanswered"] == {"no_outcome": 1}


def test_a_selection_leaves_out_the_references_of_other_clips(score):
    references = [{"job_id": name, "category": "robot"} for name in "abc"]
    scored = score(references, [result("a"), result("b", "ego")], "--category", "robot")
    assert (scored["references"], scored["unanswered"]) == (2, {"no_outcome": 1})
    with pytest.raises(ConfigError, match="the selection keeps no clip"):
        score(references[:1], [result("a"), result("b", "ego")], "--category", "ego")


def test_an_answer_is_credited_to_the_pass_that_gave_it(score):
    scored = score([{"job_id": "a", "category": "robot"}], [result("a"), second_pass("a", mood="calm")])
    assert (scored["labelled_by"], scored["mistakes"]) == ({"qwen, default (aaaa)": 1}, [])


def test_a_new_answer_that_repeats_a_false_sentence_is_still_wrong(score):
    references = [{"job_id": name, "wrong_answers": ["A cup. A dog."], "false_sentences": ["A dog."]} for name in "ab"]
    scored = score(references, [result("a", caption="A mug. A dog."), result("b", caption="It is not a dog.")])
    assert scored["verdicts"] == {"caption": {"wrong": 1, "changed": 1}}


def test_a_task_is_found_whatever_its_case(score):
    scored = score([{"job_id": "a", "task": "Tag", "category": "Robot"}], [result("a")])
    assert (scored["unanswered"], scored["categories"]["tag"]["right"]) == ({}, 1)
