"""The paired method on simulated machines, with drift, bursts and a bias for each process."""

import numpy as np
import pytest
from scipy import stats

from batchgauge.stats.paired import FIRST_LOOK, Interval, change_interval, look_at, pair_log_ratio

TRIALS = 200


def simulated_pair(rng, slowdown, rounds=20):
    order = rng.permuted(np.tile([0, 1], (rounds, 1)), axis=1)
    machine = np.exp(np.cumsum(rng.normal(0, 0.01, 2 * rounds)))
    for start in rng.integers(2 * rounds, size=2):
        machine[start : start + rng.integers(1, 7)] *= rng.uniform(1.3, 3)
    bias = np.exp(0.008 * rng.standard_t(4, 2))
    blocks = np.take_along_axis(machine.reshape(rounds, 2), order, axis=1)
    blocks = blocks * bias * [1, 1 + slowdown / 100] * rng.lognormal(0, 0.02, (rounds, 2))
    return pair_log_ratio(blocks[:, 0], blocks[:, 1])


def run_gate(rng, slowdown, comparisons=1, most_pairs=60):
    ratios = []
    for pairs in range(1, most_pairs + 1):
        ratios.append(simulated_pair(rng, slowdown))
        if look_at(pairs)[1] and change_interval(ratios, comparisons).verdict(2) != "inconclusive":
            break
    return change_interval(ratios, comparisons)


@pytest.mark.parametrize(("slowdown", "right", "wrong"), [(0, "pass", "fail"), (5, "fail", "pass")])
def test_clear_cases_get_the_right_verdict_and_an_honest_interval(slowdown, right, wrong):
    rng = np.random.default_rng(slowdown)
    intervals = [run_gate(rng, slowdown) for _ in range(TRIALS)]
    verdicts = [interval.verdict(2) for interval in intervals]
    assert verdicts.count(wrong) == 0
    assert verdicts.count(right) >= 0.97 * TRIALS
    assert sum(i.low <= slowdown <= i.high for i in intervals) >= 0.93 * TRIALS


def test_repeated_looks_and_many_points_keep_the_error_rate():
    """A model exactly at the threshold is the worst case: any verdict on it is an error."""
    rng = np.random.default_rng(1)
    jobs = [[run_gate(rng, 2, 3, 26).verdict(2) for _ in range(3)] for _ in range(100)]
    assert sum(job != ["inconclusive"] * 3 for job in jobs) <= 8


def test_the_first_look_is_a_plain_t_interval():
    ratios = np.random.default_rng(2).normal(0.03, 0.01, FIRST_LOOK)
    expected = stats.ttest_1samp(ratios, 0).confidence_interval(0.975)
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
