"""Seeded simulations. Each draws reviews from a set whose share of wrong answers is known."""

import numpy as np
import pytest
from scipy.stats import binomtest

from clipmill.quality.evaluation.interval import interval

DRAWS = 600
CHECKERS = {
    "good": lambda wrong, random: np.where(wrong, random.beta(1, 6, len(wrong)), random.beta(8, 1, len(wrong))),
    "useless": lambda wrong, random: random.random(len(wrong)),
    "backwards": lambda wrong, random: np.where(wrong, random.beta(5, 1, len(wrong)), random.beta(2, 2, len(wrong))),
    # It is sure of itself, and looks perfect in many a sample, but passes one error in seven.
    "overconfident": lambda wrong, random: np.where(wrong & (random.random(len(wrong)) > 1 / 7), 0.01, 0.99),
}


def simulate(checker, rate, reviews, rows=20_000, draws=DRAWS):
    """The coverage, and each interval's width over that of the exact binomial one."""
    random = np.random.default_rng(0)
    wrong = np.arange(rows) < round(rate * rows)
    scores = CHECKERS[checker](wrong, random)
    mean, found = scores.mean(), []
    for _ in range(draws):
        sample = random.choice(rows, reviews, replace=False)
        found.append(interval([*zip(wrong[sample].tolist(), scores[sample].tolist(), strict=True)], rows, mean))
    plain = {count: np.ptp(binomtest(count, reviews).proportion_ci()) for count in {one.wrong for one in found}}
    widths = np.array([(one.high - one.low) / plain[one.wrong] for one in found])
    return np.mean([one.low <= wrong.mean() <= one.high for one in found]), widths


@pytest.mark.slow
@pytest.mark.parametrize("reviews", [50, 200])
@pytest.mark.parametrize("checker", CHECKERS)
def test_the_interval_covers_the_truth_and_is_never_much_wider_than_the_plain_one(checker, reviews):
    for rate in (0.01, 0.05, 0.1, 0.2, 0.4):
        coverage, widths = simulate(checker, rate, reviews)
        assert coverage >= 0.93, rate
        assert widths.max() <= 1.1, rate


def test_a_good_checker_narrows_the_interval():
    assert simulate("good", 0.2, 200, draws=50)[1].mean() < 0.65


@pytest.mark.parametrize("rate", [0.005, 0.02, 0.2])
def test_a_sample_that_is_most_of_the_set(rate):
    coverage, widths = simulate("good", rate, 150, rows=200, draws=300)
    assert coverage >= 0.93
    assert widths.mean() < 0.75


def test_a_set_that_is_reviewed_whole_leaves_no_doubt():
    found = interval([(n < 6, n / 20) for n in range(20)], 20, 0.475)
    assert (found.low, found.wrong_share, found.high, found.more_to_halve) == (0.3, 0.3, 0.3, 0)


def test_so_many_more_reviews_halve_the_interval():
    first = interval([(n % 10 == 0, None) for n in range(100)], 10**7, None)
    assert (first.low, first.high) == pytest.approx(binomtest(10, 100).proportion_ci(), abs=1e-5)
    second = interval([(n % 10 == 0, None) for n in range(100 + first.more_to_halve)], 10**7, None)
    assert second.high - second.low == pytest.approx((first.high - first.low) / 2, rel=0.02)
