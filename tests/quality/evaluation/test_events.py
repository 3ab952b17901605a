"""Events against reference events, in `eval score`, its estimate and `eval compare`."""

import json

import pytest

from clipmill.errors import ConfigError
from clipmill.quality.evaluation.events import Event, EventScore
from tests.support.campaigns import clipmill, result, write_jobs
from tests.support.timed import timed

TRUE = timed((0, 4, "reach"), (4, 10, "carry"))
REFERENCES = [{"job_id": name, "events": TRUE} for name in "abc"] + [{"job_id": "d", "events": []}]
RUN = [
    result("a", steps=timed((0, 5, "The arm goes to the cup."), (5, 10, "Carry"))),
    result("b", steps=timed((0, 1, "reach"), (1, 4, "carry"), (4, 10, "carry"))),
    result("d", steps=[]),
]


@pytest.fixture
def evaluate(tmp_path):
    def evaluate(command, *parts):
        paths = [
            write_jobs(tmp_path / str(n), part) if isinstance(part, list) else part for n, part in enumerate(parts)
        ]
        output = clipmill(None, "eval", command, *paths).stdout
        return json.loads(output) if "--json" in parts else " ".join(output.split())

    return evaluate


@pytest.mark.parametrize(
    ("expected", "answered", "f1", "mistakes"),
    [
        ([], [], 1, 0),
        ([], [(0, 1)], 0, 1),
        ([(0.1, 0.7)], [(0.1, 0.4)], 1, 0),
        ([(0, 10)], [(0, 4.9)], 0, 2),
        ([(0, 10)], [(0, 10), (0, 9)], 2 / 3, 1),
        ([(0, 10), (3, 13)], [(0, 6), (1, 11)], 1, 0),  # The closest pair would leave the other two apart.
        ([(0, 5, "a"), (0, 5, "b")], [(0, 5, "b"), (0, 5, "a")], 1, 0),
    ],
)
def test_events_are_paired_one_to_one_by_their_overlap(expected, answered, f1, mistakes):
    found = (score := EventScore()).add([Event(*e) for e in expected], [Event(*e) for e in answered], {"a", "b"})
    assert (score.f1, len(found)) == (pytest.approx(f1), mistakes)


def test_the_score_counts_a_clip_without_an_answer_and_names_each_mistake(evaluate):
    scored = evaluate("score", REFERENCES, RUN, "--json", "--estimate")
    counts = {"expected": 6, "answered": 5, "matched": 4, "misnamed": 1, "precision": 4 / 5, "recall": 4 / 6}
    assert scored["events"]["steps"] == pytest.approx(counts | {"f1": 8 / 11, "boundary_error_seconds": 3 / 8})
    assert [(each["clip"], each["wrong"], each["events"]) for each in scored["mistakes"]] == [
        ("b", 2, ["adds 0 to 1 s reach", "has 1 to 4 s carry for 0 to 4 s reach"]),
        ("c", 2, ["misses 0 to 4 s reach", "misses 4 to 10 s carry"]),
    ]
    assert [scored["estimates"]["steps"][key] for key in ("wrong", "reviewed")] == [1, 3]
    assert "steps 6 5 4 1 0.73 0.38 s" in evaluate("score", REFERENCES, RUN)


def test_a_failed_job_is_wrong_though_its_clip_has_no_events(evaluate):
    assert [each["clip"] for each in evaluate("score", REFERENCES[3:], RUN[:1], "--json")["mistakes"]] == ["d"]


def test_a_reference_must_say_which_task_it_is_about(evaluate):
    run = [result("a", steps=TRUE, speech=[])]
    with pytest.raises(ConfigError, match="could be about speech or steps"):
        evaluate("score", REFERENCES[:1], run)
    with pytest.raises(ConfigError, match="gives events, but the task 'caption' has none"):
        evaluate("score", [REFERENCES[0] | {"task": "caption"}], run)


def test_a_comparison_shows_the_seconds_and_counts_better_times_as_a_gain(evaluate):
    before = [result("a", steps=timed((0, 1, "reach"), (9, 10, "carry")))]
    printed = evaluate("compare", before, [result("a", steps=TRUE)], "--references", REFERENCES[:1])
    assert "F1 of steps 0.00 1.00" in printed
    assert "better by 4 against the references" in printed
    assert "- 0 to 1 s reach; 9 to 10 s carry + 0 to 4 s reach; 4 to 10 s carry" in printed
