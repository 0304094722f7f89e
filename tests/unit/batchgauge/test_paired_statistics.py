"""The interval of a paired comparison."""

import numpy as np
import pytest
from scipy import stats

from batchgauge.stats.paired import FIRST_LOOK, Interval, change_interval


def test_the_first_look_is_a_plain_t_interval():
    ratios = np.random.default_rng(2).normal(0.03, 0.01, FIRST_LOOK)
    expected = stats.ttest_1samp(ratios, 0).confidence_interval(0.985)
    interval = change_interval(ratios)
    assert (interval.low, interval.high) == pytest.approx(100 * np.expm1(expected))


def test_swapping_the_models_inverts_the_interval():
    rng = np.random.default_rng(3)
    for pairs in range(3, 40):
        ratios = rng.normal(0.1, 0.05, pairs)
        one, other = change_interval(ratios), change_interval(-ratios)
        assert one.low < one.change < one.high
        assert (1 + one.low / 100) * (1 + other.high / 100) == pytest.approx(1)


def test_two_pairs_give_no_interval_and_the_threshold_itself_no_verdict():
    assert change_interval([0.5, 0.5]) is None
    assert Interval(3, 2, 4).verdict(2) == Interval(1, 0, 2).verdict(2) == "inconclusive"
