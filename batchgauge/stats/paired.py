"""The statistics of one point, and of a paired comparison. Needs NumPy and SciPy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from batchgauge.job import Verdict

ERROR_RATE = 0.05
FIRST_LOOK = 6
FEWEST_PAIRS = 3
LOOK_GROWTH = 1.4
TRIM = 0.1
_LOOK_SHARES = (0.3, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1)
"""Most gates end at the first look. A fine limit is decided only at the later ones."""
_MOST_PAIRS = 100_000


def latency_figures(latencies_ms: Sequence[float], batch_size: int | None) -> dict[str, float]:
    """A point's figures, from the pooled calls themselves."""
    calls = np.asarray(latencies_ms)
    p50, p90, p95, p99 = np.percentile(calls, [50, 90, 95, 99]).tolist()
    mean = float(calls.mean())
    return {
        "avg_latency": mean,
        "std_latency": float(calls.std()),
        "p50_latency": p50,
        "p90_latency": p90,
        "p95_latency": p95,
        "p99_latency": p99,
        "min_latency_ms": float(calls.min()),
        "max_latency_ms": float(calls.max()),
        "throughput": (batch_size or 1) * 1000 / mean,
        "request_count": len(calls),
    }


def pair_log_ratio(baseline_ms: Sequence[float], candidate_ms: Sequence[float]) -> float:
    """One pair of processes' estimate, from the blocks that they ran side by side in time."""
    return float(np.median(np.log(candidate_ms) - np.log(baseline_ms)))


@dataclass(frozen=True)
class Interval:
    """A change in latency, in percent. Positive is slower."""

    change: float
    low: float
    high: float

    def verdict(self, threshold_percent: float) -> Verdict:
        if self.low > threshold_percent:
            return "fail"
        return "pass" if self.high < threshold_percent else "inconclusive"


def look_at(pairs: int) -> tuple[int, bool]:
    """The number of the next look at the data, from 1, and whether it is due after `pairs`."""
    look, due = 1, FIRST_LOOK
    while due < pairs:
        look, due = look + 1, math.ceil(due * LOOK_GROWTH)
    return look, due == pairs


def error_rate(pairs: int, comparisons: int = 1) -> float:
    """What one interval may spend of the job's error rate.

    The shares of the looks sum to one, however many there are. The comparisons take less than
    equal shares: far out in its tails, a t-interval of few values is too narrow for
    noise that has no tails of its own.
    """
    look, _ = look_at(pairs)
    late = look - len(_LOOK_SHARES)
    share = (1 - sum(_LOOK_SHARES)) / (late * (late + 1)) if late > 0 else _LOOK_SHARES[look - 1]
    return float(ERROR_RATE * share / comparisons**1.5)


def change_interval(log_ratios: Sequence[float], comparisons: int = 1) -> Interval | None:
    """The trimmed mean of independent pairs, with Tukey and McLaughlin's t-interval.

    Trimming keeps one process that landed badly in memory from widening the interval for good.
    """
    n = len(log_ratios)
    if n < FEWEST_PAIRS:
        return None
    alpha = error_rate(n, comparisons)
    ordered = np.sort(log_ratios)
    cut = int(TRIM * n)
    kept = ordered[cut : n - cut]
    winsorized = np.clip(ordered, kept[0], kept[-1])
    error = math.sqrt(winsorized.var() * n / (len(kept) * (len(kept) - 1)))
    margin = float(stdtrit(len(kept) - 1, 1 - alpha / 2)) * error
    centre = float(kept.mean())
    # Three wild pairs give a margin whose exponential is not a float.
    return Interval(*(100 * math.expm1(min(centre + m, 50)) for m in (0, -margin, margin)))


def pairs_needed(log_ratios: Sequence[float], limit_percent: float, comparisons: int) -> int | None:
    """After about how many pairs like these the interval would clear the limit, if ever."""
    interval, done = change_interval(log_ratios, comparisons), len(log_ratios)
    assert interval is not None

    def width(pairs: int) -> float:
        return float(stdtrit(pairs - 1, 1 - error_rate(pairs, comparisons) / 2)) / math.sqrt(pairs)

    margin = math.log((100 + interval.high) / (100 + interval.change))
    distance = abs(math.log((100 + interval.change) / (100 + limit_percent)))
    pairs = FIRST_LOOK
    while pairs <= done or margin * width(pairs) / width(done) >= distance:
        if (pairs := math.ceil(pairs * LOOK_GROWTH)) > _MOST_PAIRS:
            return None
    return pairs
