import json
import re

import pytest

from clipmill.errors import ConfigError
from clipmill.labels.reading import open_labels
from clipmill.labels.selection import Selection
from clipmill.quality.evaluation.reviewed_set import ReviewedSet
from clipmill.settings import Settings
from tests.quality.outcomes import measured, verified
from tests.support.campaigns import clipmill, write_jobs

# Every fifth caption is wrong, and the checker doubts exactly those. Odd clips are robots.
TEXTS = ["A dog." if n % 5 == 0 else "A cup." for n in range(1000)]
LABELS = [
    verified(str(n), {text: 0.2 if text == "A dog." else 0.9}, category="robot" if n % 2 else "ego")
    for n, text in enumerate(TEXTS)
]


def mark(n, **more):
    return {"job_id": str(n), "task": "caption", "right_answers": ["A cup."], "wrong_answers": ["A dog."], **more}


@pytest.fixture
def estimate(tmp_path):
    def estimate(references, *options, labels=LABELS, as_json=True):
        files = write_jobs(tmp_path / "references", references), write_jobs(tmp_path / "labels", labels)
        printed = clipmill(None, "eval", "score", *files, "--estimate", *options, *["--json"] * as_json).stdout
        return json.loads(printed)["estimates"] if as_json else " ".join(printed.split())

    return estimate


def test_the_checker_corrects_an_unlucky_sample_and_examples_do_not_count(estimate):
    sample = [mark(n) for n in range(125) if n % 5 or n < 75]  # 15 wrong of 115
    examples = [mark(n, picked_as_example=True) for n in range(500, 700, 5)]
    unanswered = [measured("skipped", "motion"), verified("blank", {}, caption=None)]
    [(task, found)] = estimate([*sample, *examples, mark("skipped"), mark("gone")], labels=LABELS + unanswered).items()
    assert (task, found["rows"], found["reviewed"], found["wrong"]) == ("caption", 1000, 115, 15)
    assert 0.15 < found["low"] < found["wrong_share"] == pytest.approx(0.2) and 0.2 < found["high"] < 0.25
    steps = {step["threshold"]: step for step in found["thresholds"]}
    assert [steps[threshold]["kept_share"] for threshold in (0.2, 0.3, 0.9, 0.95)] == [1, 0.8, 0.8, 0]
    assert (steps[0.3]["estimate"]["reviewed"], steps[0.3]["estimate"]["high"]) == (100, pytest.approx(0.0325))
    assert steps[0.95]["estimate"] is None
    printed = estimate(sample, as_json=False)
    assert "% of 1,000 answers are wrong (95% interval), most likely 20.0%. 15 of the 115 reviewed" in printed
    assert "0.3 80.0% 0.0% 0 to 3.3% 100" in printed


def test_a_selection_is_estimated_from_its_own_reviews_and_each_answer_counts_once(estimate):
    references = [*map(mark, range(100)), {"job_id": "1", "must_mention": ["mug"]}]
    found = estimate(references, "--category", "robot")["caption"]
    assert (found["rows"], found["reviewed"], found["wrong"]) == (500, 50, 11)


def test_redoing_the_wrong_answers_of_the_sample_does_not_make_the_set_look_right(estimate):
    redone = [verified(str(n), {"A cat.": 0.9}) for n in range(0, 100, 5)]
    found = estimate(map(mark, range(100)), labels=LABELS + redone)["caption"]
    assert (found["reviewed"], found["wrong"], found["changed"]) == (80, 0, 20)
    assert found["high"] > 0.2


def test_a_sample_of_a_part_does_not_speak_for_the_whole(estimate):
    references = [mark(n, drawn_from=["--category robot"]) for n in range(1, 40, 2)]
    for options in ([], ["--category", "robot", "--category", "ego"]):
        with pytest.raises(ConfigError, match="speak only for it; add --category robot"):
            estimate(references, *options)
    assert estimate(references, "--category", "robot", "--min-support", 0.5)["caption"]["rows"] == 400
    with pytest.raises(ConfigError, match="no answer of the set has a reference from a random sample"):
        estimate([mark(0, picked_as_example=True)])


def test_the_card_speaks_of_the_clips_that_are_in_the_set(tmp_path):
    references = write_jobs(tmp_path / "references", map(mark, range(100)))
    with open_labels(write_jobs(tmp_path / "labels", LABELS), Settings(), Selection()) as labels:
        labels.scratch.view("packed", "SELECT job_id FROM labels WHERE job_id::INT < 50")
        card = ReviewedSet(labels, references, lambda _: ["tag"]).estimate_for_card("packed")
        assert card.endswith("| caption | 20.0% | all reviewed | 50 of 50 |")


def test_leaving_out_the_wrong_texts_of_the_sample_does_not_make_the_set_look_right(tmp_path):
    references = write_jobs(tmp_path / "references", [*map(mark, range(100)), mark(500, picked_as_example=True)])
    with open_labels(write_jobs(tmp_path / "labels", LABELS), Settings(), Selection()) as labels:
        reviewed = ReviewedSet(labels, references, lambda _: ["caption"])
        card = reviewed.estimate_for_card("labels")
    assert set(reviewed.wrong) == {*map(str, range(0, 100, 5)), "500"}
    low, high = re.search(r"\| caption \| 18.3% \| (\S+) to (\S+)% \| 80 of 979 \|", card).groups()
    assert 10 < float(low) < 100 * (200 - 21) / 979 < float(high) < 25
    assert "known to be wrong: 21." in card


def test_a_review_of_every_answer_is_a_count_and_a_mistake_names_its_file_and_task(estimate):
    printed = estimate(map(mark, (0, 1, 5)), labels=[LABELS[n] for n in (0, 1, 5)], as_json=False)
    assert "caption: all 3 answers were reviewed, and 2 are wrong (66.7%)." in printed
    assert "0.3 33.3% 0.0% all reviewed 1" in printed and " to " not in printed
    assert "5 s3://clips/5.mp4 (caption, line 3) was marked wrong" in printed
