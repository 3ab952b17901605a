import pytest

from clipmill.labels.reading import open_labels
from clipmill.labels.selection import Selection
from clipmill.quality.report.survey import EXAMPLES, MOST_VALUES, OTHERS, survey
from clipmill.recipes.skip import Rule
from clipmill.settings import Settings
from tests.quality.outcomes import measured, second_pass, verified
from tests.support.campaigns import clipmill, result, write_jobs


@pytest.fixture
def surveyed(tmp_path):
    def surveyed(outcomes, size):
        file = write_jobs(tmp_path / "results.jsonl", outcomes)
        with open_labels(file, Settings(), Selection(skipped=True), failures=True) as labels:
            return survey(labels, size)

    return surveyed


def results(count, category=lambda number: "robot"):
    return [result(str(number), category(number)) for number in range(count)]


def counts(found, kind):
    return {facet.value: facet.amount for facet in found.facets if facet.kind == kind}


def test_counts_cover_all_and_the_sample_holds_what_is_rare(surveyed):
    found = surveyed(results(3000, lambda number: "unsafe" if number == 1234 else "robot"), 40)
    assert counts(found, "category") == {"robot": 2999, "unsafe": 1}
    assert [pick.outcome.job_id for pick in found.picks if not pick.drawn] == ["1234"]
    drawn = [int(pick.outcome.job_id) for pick in found.picks if pick.drawn]
    assert len(drawn) == 40
    assert {number // 1000 for number in drawn} == {0, 1, 2}


def test_another_run_of_the_same_jobs_shows_the_same_clips(surveyed):
    first, second = surveyed(results(300), 10), surveyed(results(300)[::-1], 10)
    assert {pick.outcome.job_id for pick in first.picks} == {pick.outcome.job_id for pick in second.picks}


def test_the_weakest_of_all_results_are_shown(surveyed):
    found = surveyed([verified(str(n), {"A cup.": n / 1000}) for n in range(500)][::-1], 4)
    assert {pick.outcome.job_id for pick in found.picks} >= set("0123")
    assert [*counts(found, "support").items()] == [("under 0.1", 100), ("0.1 to 0.3", 200), ("0.3 to 0.5", 200)]


def test_a_histogram_drops_what_the_rule_would(surveyed):
    values = [0.00001, 0.000125, 0.0019, 0.002, 0.0021, 0.0063, 0.999, *(n / 100 for n in range(101))]
    found = surveyed([measured(str(value), motion=value, brightness=value) for value in values], 0)
    assert found.picks == []
    for histogram in (found.histograms["motion"], found.histograms["brightness"]):
        for side in ("under", "over"):
            dropped = [sum(map(Rule(**{side: threshold}).matches, values)) for threshold in histogram.thresholds]
            assert getattr(histogram, side) == dropped


def test_the_page_is_bounded_even_if_every_category_differs(surveyed):
    found = surveyed(results(2000, str), 10)
    assert len(found.picks) <= 10 + MOST_VALUES + EXAMPLES
    assert counts(found, "category")[OTHERS] == 2000 - MOST_VALUES


def test_only_what_is_current_is_counted_and_shown(surveyed):
    failure = {"job_id": "a", "error": {"code": "answer_invalid", "message": "cut off"}}
    redone = [failure, result("b", "human", flags=["retried"]), result("a"), result("b", caption="Redone.")]
    found = surveyed([*redone, second_pass("a", mood="calm", metadata={"primary_category": "own"})], 10)
    assert (found.results, found.failures) == (2, 0)
    assert [counts(found, kind) for kind in ("category", "flag", "failure")] == [{"robot": 2}, {"no flag": 2}, {}]
    assert counts(found, "labeller") == {"qwen, default (aaaa)": 2, "qwen, default (bbbb)": 1}
    assert [pick.outcome.answers["caption"] for pick in found.picks] == ["Redone.", "A robot arm lifts a cup."]


def test_the_report_takes_a_selection(tmp_path):
    file = write_jobs(tmp_path / "results.jsonl", [result("a"), result("b", "ego"), measured("c", "motion")])
    options = "--out", tmp_path / "r.html", "--no-thumbnails", "--where", "job_id <> 'a'"
    assert "1 results, 1 skipped and 0 failures; 2 shown" in clipmill(None, "report", file, *options).stdout
