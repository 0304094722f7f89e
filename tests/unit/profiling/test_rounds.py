"""The rounds of one pair, on a scripted machine."""

import math
import random

import pytest

from batchgauge.stats.paired import pair_log_ratio
from batchgauge_profiling.measure.rounds import Rounds, RoundState
from batchgauge_profiling.system.devices import Sensors


class Machine:
    """A call that follows the other model's costs that side's `cold_ms` more."""

    def __init__(self, warm_ms, cold_ms=(0.2, 0.2), noise=0.02, throttled_turns=0):
        self.warm_ms, self.cold_ms, self.noise = warm_ms, cold_ms, noise
        self.throttled_turns, self.turns, self.last, self.now = throttled_turns, [], None, 0.0
        self.random, self.state = random.Random(0), RoundState()

    def take(self, side, calls):
        self.turns.append(calls)
        throttled = len(self.turns) <= self.throttled_turns
        latencies = []
        for _ in range(calls):
            ms = self.warm_ms[side] + self.cold_ms[side] * (side != self.last)
            latencies.append(
                ms * self.random.lognormvariate(0, self.noise) * (1 + side * throttled)
            )
            self.last = side
        self.now += sum(latencies) / 1000
        return latencies, Sensors(throttling=["hw_slowdown"] * throttled)

    def change(self, limit, seconds=1.0):
        rounds = Rounds(
            self.take, self.state, self.random, max(self.warm_ms), False, lambda: self.now
        )
        return 100 * math.expm1(pair_log_ratio(*rounds.run(limit, seconds)))


def test_only_a_fine_limit_gets_single_calls_and_more_rounds():
    coarse, fine, calm = Machine((5, 5.05)), Machine((5, 5.05)), Machine((5, 5.05), noise=0.001)
    coarse.change(5), calm.change(0.5)
    assert fine.change(0.5) == pytest.approx(1, abs=0.5)
    assert coarse.turns == [4] * 24
    assert fine.turns.count(1) > 150 > calm.turns.count(1) > 0
    assert fine.now < 1.3


@pytest.mark.parametrize("cold_ms", [(0.4, 0), (2, 2)])
def test_cold_caches_never_hide_a_slowdown(cold_ms):
    machine = Machine((5, 5.4), cold_ms, noise=0.01)
    assert machine.change(0.5) == pytest.approx(8, abs=0.6)
    assert 1 not in machine.turns


def test_throttled_rounds_are_measured_again_unless_the_card_stays_so():
    passing, lasting = Machine((5, 5), throttled_turns=20), Machine((5, 5), throttled_turns=999)
    assert passing.change(5) == pytest.approx(0, abs=2)
    lasting.change(5)
    assert (passing.state.throttling, lasting.state.throttling) == (set(), {"hw_slowdown"})
