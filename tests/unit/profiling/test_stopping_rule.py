"""The real stopping rule on simulated machines, with drift, bursts and a bias for each process."""

import itertools
import math

import numpy as np
import pytest

from batchgauge.report import Point
from batchgauge.stats.paired import pair_log_ratio
from batchgauge_profiling.measure.pairs import Contest
from batchgauge_profiling.measure.stopping import StoppingRule
from batchgauge_profiling.steps.compare import judge_contest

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


class Machine:
    """Each pair takes one second on its clock."""

    def __init__(self, draw):
        self.draw, self.now = draw, 0.0

    def measure(self, contests, deadline):
        self.now += 1
        for contest in contests:
            contest.log_ratios.append(self.draw())

    def end_pass(self):
        pass


def run_gate(draw, points=1, seconds=60, deadline=math.inf):
    contests = [Contest((None, None), (None, None), size) for size in range(points)]
    machine = Machine(draw)
    StoppingRule(
        is_clear=lambda interval, _: interval.verdict(2) != "inconclusive",
        comparisons=points,
        seconds=seconds,
        deadline=deadline,
        clock=lambda: machine.now,
    ).run(contests, machine)
    return contests


@pytest.mark.parametrize(("slowdown", "right", "wrong"), [(0, "pass", "fail"), (5, "fail", "pass")])
def test_clear_cases_get_the_right_verdict_and_an_honest_interval(slowdown, right, wrong):
    rng = np.random.default_rng(slowdown)
    intervals = [run_gate(lambda: simulated_pair(rng, slowdown))[0].interval for _ in range(TRIALS)]
    verdicts = [interval.verdict(2) for interval in intervals]
    assert verdicts.count(wrong) == 0
    assert verdicts.count(right) >= 0.97 * TRIALS
    assert sum(i.low <= slowdown <= i.high for i in intervals) >= 0.93 * TRIALS


@pytest.mark.parametrize("points", [1, 4])
def test_repeated_looks_and_many_points_keep_the_error_rate(points):
    """A model exactly at the limit is the worst case: any verdict on it is an error.

    Without the correction for looks, or for points, over 14% of these jobs get one.
    """
    rng = np.random.default_rng(1)
    jobs = [run_gate(lambda: rng.normal(math.log(1.02), 0.01), points, 120) for _ in range(400)]
    errors = sum(any(c.interval.verdict(2) != "inconclusive" for c in job) for job in jobs)
    assert errors <= 0.065 * len(jobs)


def test_the_rule_stops_at_its_own_time_and_before_the_jobs_deadline():
    def unclear():
        return next(swings)

    swings = itertools.cycle([-0.5, 0.5])
    assert len(run_gate(unclear, seconds=10.5)[0].log_ratios) == 10
    assert len(run_gate(unclear, deadline=10.5)[0].log_ratios) == 8


def test_sixteen_intervals_hold_together_under_noise_without_tails():
    rng = np.random.default_rng(2)
    jobs = [run_gate(lambda: math.log(1.02) + rng.uniform(-0.01, 0.01), 16, 20) for _ in range(600)]
    errors = sum(any(c.interval.verdict(2) != "inconclusive" for c in job) for job in jobs)
    assert errors <= 0.06 * len(jobs)


def test_an_undecided_point_says_what_it_could_have_seen_and_what_time_decides_it():
    def judged(seconds):
        swings = itertools.cycle([-0.02, 0.0, 0.02, 0.01, -0.01])
        (contest,) = run_gate(lambda: 0.015 + next(swings), seconds=seconds)
        return judge_contest(
            Point(model="m", runner="r", sample=0, batch_size=1, status="ok"), contest, 2
        )

    early = judged(15.5)
    assert early.verdict == "inconclusive" and 3 < early.detectable_percent < 4
    assert f"about {early.seconds_needed:g} s" in early.reason
    assert judged(early.seconds_needed + 1).verdict == "pass"
    assert judged(early.seconds_needed / 3).verdict == "inconclusive"
