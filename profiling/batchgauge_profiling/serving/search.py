"""Find the setting that takes the most requests a second inside a latency limit."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from batchgauge_profiling.serving.costs import Costs
from batchgauge_profiling.serving.simulator import Setting, holds, simulate
from batchgauge_profiling.serving.traffic import Batcher, Floats, Mix, Traffic

P99 = 0.99
MOST_LOAD = 0.95
"""Of the capacity. Nearer to it, a queue drains too slowly for any short run to show its tail."""
_DELAYS = (0.02, 0.05, 0.1, 0.2, 0.4)
"""As shares of the time that the limit leaves beside one call."""
_USABLE_SLACK = 0.8
_TIE = 0.97
"""A simpler setting wins if it takes this share of the best one's rate."""
_LEAST_LOAD = 0.001
_PRECISION = 1.01
_SCREENING_REQUESTS, _REQUESTS, _MOST_REQUESTS = 6_000, 30_000, 400_000


@dataclass(frozen=True)
class Goal:
    limit_s: float
    mix: Mix
    seed: int = 0

    def traffic(self, setting: Setting, rate: float, requests: int = _REQUESTS) -> Traffic:
        # A batch's requests share their fate, so larger batches need more of them.
        together = setting.batcher.max_batch_size * setting.instances
        count = min(requests * max(1, together // 16), _MOST_REQUESTS)
        return Traffic.poisson(rate, count, self.mix, self.seed)

    def latencies(self, setting: Setting, rate: float) -> Floats:
        return simulate(setting, self.traffic(setting, rate))

    def is_met(
        self, setting: Setting, rate: float, quantile: float = P99, requests: int = _REQUESTS
    ) -> bool:
        return holds(setting, self.traffic(setting, rate, requests), self.limit_s, quantile)

    def highest_rate(
        self, setting: Setting, quantile: float = P99, requests: int = _REQUESTS, known: float = 0
    ) -> float:
        """By bisection, from a rate that is `known` to hold. 0 if none does."""
        high = MOST_LOAD * setting.capacity(self.mix)
        if self.is_met(setting, high, quantile, requests):
            return high
        low, least = known, _LEAST_LOAD * high
        while high > max(low * _PRECISION, least):
            middle = (low + high) / 2
            if self.is_met(setting, middle, quantile, requests):
                low = middle
            else:
                high = middle
        return low


@dataclass(frozen=True)
class Choice:
    setting: Setting
    rate: float
    """0 if no setting meets the limit. The setting is then the one that answers soonest."""
    settings: int
    """How many were considered."""


def least_limit_s(costs: Costs, mix: Mix) -> float:
    """The p99 of requests that never wait."""
    seconds = np.outer(costs.seconds[:, 0], costs.spread).ravel()
    shares = np.repeat(mix.shares, len(costs.spread)) / len(costs.spread)
    order = np.argsort(seconds)
    return float(seconds[order][np.searchsorted(np.cumsum(shares[order]), P99)])


def search(measured: Sequence[Costs], goal: Goal, deadline: float = math.inf) -> Choice:
    """The best setting for a somewhat tighter limit, and its rate at the real one.

    A wait that is tuned to use up the whole limit holds it at no rate once a server adds a little.
    """
    least = min(least_limit_s(costs, goal.mix) for costs in measured)
    tighter = replace(goal, limit_s=least + _USABLE_SLACK * (goal.limit_s - least))
    choice = _best(measured, tighter, deadline)
    rate = goal.highest_rate(choice.setting, P99, _SCREENING_REQUESTS, known=choice.rate)
    return replace(choice, rate=rate)


def _best(measured: Sequence[Costs], goal: Goal, deadline: float) -> Choice:
    """Most settings cost one short simulation, at the best rate so far, or none."""
    settings = [setting for costs in measured for setting in _settings(costs, goal)]
    ceilings = {setting: MOST_LOAD * setting.capacity(goal.mix) for setting in settings}

    def takes(setting: Setting, rate: float) -> bool:
        return ceilings[setting] >= rate and goal.is_met(setting, rate, P99, _SCREENING_REQUESTS)

    quickest = min(measured, key=lambda costs: least_limit_s(costs, goal.mix))
    best, rate = Setting(quickest, Batcher()), 0.0
    for setting in sorted(settings, key=lambda setting: -ceilings[setting]):
        if rate and time.monotonic() > deadline:
            return Choice(best, rate, len(settings))
        if not rate or takes(setting, rate * _PRECISION):
            found = goal.highest_rate(setting, P99, _SCREENING_REQUESTS, known=rate)
            if found > rate:
                best, rate = setting, found
    if rate:
        best = next((s for s in sorted(settings, key=_complexity) if takes(s, _TIE * rate)), best)
    return Choice(best, rate, len(settings))


def _settings(costs: Costs, goal: Goal) -> Iterator[Setting]:
    slack = goal.limit_s - least_limit_s(costs, goal.mix)
    if slack <= 0:
        return
    delays = sorted({0.0, *(round(float(f"{share * slack:.2g}"), 6) for share in _DELAYS)})
    for instances in costs.instance_counts:
        for size in costs.sizes:
            for delay in delays if size > 1 else [0.0]:
                yield Setting(costs, Batcher(size, delay), instances)


def _complexity(setting: Setting) -> tuple[float, ...]:
    """A wait slows every request of a quiet hour, and each instance holds the weights again."""
    batcher = setting.batcher
    threads = setting.costs.threads or 0
    return batcher.max_delay_s, setting.instances, batcher.max_batch_size, threads
