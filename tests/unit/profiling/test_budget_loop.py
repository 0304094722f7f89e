"""The budgets' real loop and statistics, on a simulated clock."""

import numpy as np
import pytest

from harness.models.simulated_latency import simulated_gate


def verdicts(trials, limits, **model):
    rng = np.random.default_rng(0)
    return [simulated_gate(rng, limits, **model)[0][0].verdict for _ in range(trials)]


@pytest.mark.parametrize("burst", [1, 15])
def test_stalls_in_3_percent_of_calls_break_the_p99_budget(burst):
    found = verdicts(
        60, {"max_p99_latency_ms": 1.5}, fast_ms=1, slow_ms=3, slow_share=0.03, burst=burst
    )
    assert "pass" not in found and found.count("fail") >= 57


def test_stalls_too_rare_to_reach_the_p99_do_not():
    found = verdicts(
        60, {"max_p99_latency_ms": 1.5}, fast_ms=0.7, slow_ms=3, slow_share=0.001, burst=5
    )
    assert found.count("pass") >= 57


def test_a_hopeless_model_fails_in_few_calls_and_a_slow_one_says_what_time_it_needs():
    rng = np.random.default_rng(0)
    (check,), point = simulated_gate(rng, {"max_p99_latency_ms": 70}, fast_ms=195)
    assert (check.verdict, point.calls, point.processes) == ("fail", 180, 6)
    (check,), _ = simulated_gate(rng, {"max_p99_latency_ms": 2000}, fast_ms=500)
    assert check.verdict == "inconclusive" and check.high is None
    seconds = int(check.message.removesuffix(".").rpartition(" ")[2])
    (check,), _ = simulated_gate(
        rng, {"max_p99_latency_ms": 2000, "max_time_s": seconds}, fast_ms=500
    )
    assert check.verdict == "pass" and check.low < check.value < check.high < 2000


@pytest.mark.parametrize(
    ("key", "clear", "truth", "missed"),
    [("min_throughput", 900, 1000, 1100), ("max_peak_memory_mib", 110, 100, 90)],
)
def test_a_budget_at_the_true_figure_is_seldom_decided(key, clear, truth, missed):
    def run(limit):
        return verdicts(60, {key: limit, "max_time_s": 15}, fast_ms=1)

    assert set(run(clear)) == {"pass"} and set(run(missed)) == {"fail"}
    assert run(truth).count("inconclusive") >= 53
