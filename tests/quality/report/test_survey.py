import weakref

import pytest

from clipmill.quality.report.facets import Facet, Kind
from clipmill.quality.report.histogram import Histogram
from clipmill.quality.report.survey import EXAMPLES, MOST_VALUES, OTHERS, survey
from clipmill.recipes.skip import Rule
from clipmill.schema.result import Result
from tests.quality.outcomes import verified
from tests.support.campaigns import result


def results(count, category=lambda number: "robot"):
    return (Result.model_validate(result(str(number), category(number))) for number in range(count))


def test_counts_cover_all_and_the_sample_holds_what_is_rare():
    surveyed = survey(results(3000, lambda number: "unsafe" if number == 1234 else "robot"), 40)
    assert surveyed.counts[Facet(Kind.CATEGORY, "robot", "tag")] == 2999
    assert [pick.outcome.job_id for pick in surveyed.picks if not pick.drawn] == ["1234"]
    drawn = [int(pick.outcome.job_id) for pick in surveyed.picks if pick.drawn]
    assert len(drawn) == 40
    assert {number // 1000 for number in drawn} == {0, 1, 2}


def test_another_run_of_the_same_jobs_shows_the_same_clips():
    first, second = survey(results(300), 10), survey(reversed(list(results(300))), 10)
    assert {pick.outcome.job_id for pick in first.picks} == {pick.outcome.job_id for pick in second.picks}


def test_the_weakest_of_all_results_are_shown():
    outcomes = (Result.model_validate(verified(str(n), {"A cup.": n / 10_000})) for n in range(500))
    assert {pick.outcome.job_id for pick in survey(outcomes, 4).picks} >= set("0123")


@pytest.mark.parametrize("name", ["motion", "brightness"])
def test_a_histogram_drops_what_the_rule_would(name):
    histogram = Histogram(name)
    values = [0.00001, 0.0019, 0.0021, 0.999, *histogram.thresholds]
    for value in values:
        histogram.add(value)
    for side, counts in histogram.dropped().items():
        assert counts == [sum(map(Rule(**{side: threshold}).matches, values)) for threshold in histogram.thresholds]


def test_memory_is_bounded_even_if_every_category_differs():
    alive, most = weakref.WeakValueDictionary(), 0

    def watched():
        nonlocal most
        for outcome in results(2000, str):
            alive[outcome.job_id] = outcome
            most = max(most, len(alive))
            yield outcome

    surveyed = survey(watched(), 10)
    assert most <= 10 + MOST_VALUES + EXAMPLES + 3
    assert surveyed.counts[Facet(Kind.CATEGORY, OTHERS, "tag")] == 2000 - MOST_VALUES
