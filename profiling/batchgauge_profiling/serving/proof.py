"""Put a setting under real load, and lower the rate until a run shows that the limit holds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

from batchgauge_profiling.serving.costs import Call
from batchgauge_profiling.serving.load import MOST_RATE, latencies_of
from batchgauge_profiling.serving.search import P99, Goal, least_limit_s, search
from batchgauge_profiling.serving.simulator import Setting, simulate
from batchgauge_profiling.serving.traffic import Floats, Traffic

CONFIDENCE = 0.95
FEWEST_REQUESTS = math.ceil(math.log((1 - CONFIDENCE) / 2) / math.log(P99))
"""With fewer, even the slowest request is no upper bound for the p99."""
_REQUESTS, _SECONDS, _LIMITS = 1000, 4, 10
"""Given the time, a run has this many requests, and lasts this many seconds and latency limits."""
_MOST_REQUESTS = 500_000
_MOST_RUNS = 5
_SCHEDULES = 24
_BLOCKS = 20
_UPPER = 0.996
"""The quantile at which the interval of a run of 1,000 requests ends."""
_HEADROOM = 0.95
"""The share of the limit that a run aims at. Aimed at all of it, it would miss half the time."""
_WORTH_ANOTHER_RUN = 1.1
_STEPS_DOWN = (0.95, 0.85, 0.7, 0.5, 0.5)
"""After each miss, the most that the next rate may be of the last."""


@dataclass(frozen=True)
class Run:
    """Latencies are in seconds."""

    rate: float
    requests: int
    p50: float
    p99: float
    low: float
    high: float

    @classmethod
    def of(cls, rate: float, latencies: Floats) -> "Run":
        p50, p99 = np.quantile(latencies, [0.5, P99])
        ranks = _ranks(len(latencies), _burstiness(latencies > p99))
        low, high = np.sort(latencies)[list(ranks)]
        return cls(rate, len(latencies), float(p50), float(p99), float(low), float(high))


@dataclass(frozen=True)
class Proof:
    setting: Setting
    """With its costs as the runs corrected them."""
    rate: float
    runs: list[Run]
    """Of this setting."""
    proven: Run | None = None
    """The run at `rate`."""
    unproven: str | None = None
    """Why there is none."""


def prove(
    setting: Setting,
    goal: Goal,
    send: Callable[[Setting, Traffic], list[Call]],
    seconds_left: Callable[[], float],
) -> Proof:
    """A run passes if its p99's whole interval is inside the limit, and its calls keep up."""
    rate = _aim(setting, goal)
    runs: list[Run] = []
    seen: list[list[Call]] = []
    missed: list[float] = []
    proven = None
    while rate and len(seen) < _MOST_RUNS:
        sent = min(rate, MOST_RATE)
        if (count := _affordable(sent, goal, seconds_left())) is None:
            break
        traffic = _typical_traffic(setting, goal, sent, count)
        seen.append(sorted(send(setting, traffic)))
        runs.append(run := Run.of(sent, latencies_of(traffic, seen[-1])))
        setting = replace(setting, costs=setting.costs.corrected(seen))
        aim = _aim(setting, goal)
        # A backlog that grows slowly would not reach a generous limit within one run.
        keeps_up = sent < setting.capacity(goal.mix) and goal.is_met(setting, sent)
        if run.high <= goal.limit_s and keeps_up:
            if sent < min(rate, aim):
                why = f"The load generator sends at most {MOST_RATE:,} requests a second."
                return Proof(setting, min(rate, aim), runs, unproven=why)
            proven, rate = run, min([aim, *(rounded(_STEPS_DOWN[0] * each) for each in missed)])
        else:
            rate = rounded(min(max(aim, _STEPS_DOWN[-1] * sent), _STEPS_DOWN[len(missed)] * sent))
            missed.append(sent)
            # What suited the survey's call times, such as a long wait, may not suit the run's.
            if not proven and (better := _better_setting(setting, goal, aim)):
                setting, runs = better, []
                rate = min(_aim(setting, goal), rounded(_STEPS_DOWN[0] * sent))
        if proven and rate < _WORTH_ANOTHER_RUN * proven.rate:
            break
    if proven:
        return Proof(setting, proven.rate, runs, proven)
    if not rate or least_limit_s(setting.costs, goal.mix) >= goal.limit_s:
        return Proof(setting, 0, runs)
    rate = min(rate, _aim(setting, goal))
    return Proof(setting, rate, runs, unproven=_why_unproven(rate, len(seen)) if rate else None)


def _better_setting(setting: Setting, goal: Goal, aim: float) -> Setting | None:
    other = search([setting.costs], goal).setting
    return other if _aim(other, goal) > _WORTH_ANOTHER_RUN * aim else None


def _why_unproven(rate: float, misses: int) -> str:
    if misses == _MOST_RUNS:
        return f"All {misses} runs at higher rates missed the limit. Check that the worker is idle."
    return (
        "Every run at a higher rate missed the limit. "
        * bool(misses)
        + f"A run at this rate takes {FEWEST_REQUESTS / min(rate, MOST_RATE):,.0f} s or more, "
        "which was not left. Raise `serving.max_time_s`, and `timeout_s` with it."
    )


def _ranks(count: int, burstiness: float = 1) -> tuple[int, int]:
    """The order statistics that enclose the p99, counted from 0."""
    below = bdtr(np.arange(count + 1), count, P99)
    ends = np.searchsorted(below, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    low, high = np.round(P99 * count + (ends - P99 * count) * math.sqrt(burstiness))
    return max(int(low) - 1, 0), min(int(high), count - 1)


def _burstiness(slow: NDArray[np.bool_]) -> float:
    """How many times as much the count of slow requests varies as it would for independent ones."""
    counts = np.array([block.sum() for block in np.array_split(slow, _BLOCKS)])
    return max(float(counts.var(ddof=1) / (counts.mean() or 1)), 1.0)


def _wanted(rate: float, goal: Goal) -> int:
    seconds = max(_SECONDS, _LIMITS * goal.limit_s)
    return min(max(_REQUESTS, round(rate * seconds)), _MOST_REQUESTS)


def _affordable(rate: float, goal: Goal, seconds: float) -> int | None:
    """The requests for a run that leaves time for two more, or else for the shortest run."""
    count = max(min(_wanted(rate, goal), int(rate * seconds / 3)), FEWEST_REQUESTS)
    return count if 1.2 * count / rate + 2 * goal.limit_s < seconds else None


def _aim(setting: Setting, goal: Goal) -> float:
    """The highest rate at which a run should pass. Where the tail leaves none, that of the p99."""
    careful = replace(goal, limit_s=_HEADROOM * goal.limit_s)
    return rounded(careful.highest_rate(setting, _UPPER) or goal.highest_rate(setting) / 2)


def rounded(rate: float) -> float:
    """Down to three digits."""
    if not rate:
        return 0
    unit = 10.0 ** (math.floor(math.log10(rate)) - 2)
    return float(f"{math.floor(rate / unit) * unit:.3g}")


def _typical_traffic(setting: Setting, goal: Goal, rate: float, count: int) -> Traffic:
    """Of several Poisson schedules, the one whose simulated tail is most like a long run's.

    A short run's p99 depends mostly on the bursts that it happens to get. Left to chance, a calm
    schedule would pass a rate that does not hold.
    """
    long_run = np.quantile(goal.latencies(setting, rate), [0.9, P99, _UPPER])

    def distance(traffic: Traffic) -> float:
        latencies = simulate(setting, traffic)
        run = Run.of(rate, latencies)
        tail = np.array([np.quantile(latencies, 0.9), run.p99, run.high])
        return float(np.abs(np.log(tail / long_run)).max())

    seeds = range(max(1, min(_SCHEDULES, _SCHEDULES * 4 * _REQUESTS // count)))
    return min((Traffic.poisson(rate, count, goal.mix, goal.seed + i) for i in seeds), key=distance)
