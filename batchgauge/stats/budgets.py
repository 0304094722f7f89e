"""Intervals for the budgets, from every call of several processes. Needs NumPy and SciPy."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from batchgauge.comparison import Estimate
from batchgauge.stats.paired import FEWEST_PAIRS, FIRST_LOOK, error_rate, look_at
from batchgauge.stats.proportions import lower_bound, upper_bound

TAIL = 0.01
_P99_ERROR_RATE = 0.01
"""Of a false pass, and of a false failure, over all looks."""
_BURST_CALLS, _BURST_MS = 15, 300
"""Slow calls are assumed to come in bursts this long, by count or by time, even if none is seen."""
_BLOCK_CALLS = 100
_SPARE = 1.05


@dataclass(frozen=True)
class ProcessRun:
    """What one new process measured at one point."""

    latencies_ms: Sequence[float]
    peak_memory_mib: float | None = None


def assumed_burst(budget_ms: float) -> float:
    return min(max(_BURST_MS / budget_ms, 1), _BURST_CALLS)


def calls_per_process(budget_ms: float) -> int:
    """With so many, a point that has no slow call passes at the first look."""
    bursts = math.log(_p99_alpha(FIRST_LOOK)) / math.log(1 - TAIL)
    return math.ceil(_SPARE * bursts * assumed_burst(budget_ms) / FIRST_LOOK)


def p99_estimate(runs: Sequence[ProcessRun], budget_ms: float) -> Estimate:
    """Order statistics, with calls counted as only as many as are independent."""
    series = [np.asarray(run.latencies_ms) for run in runs]
    calls = np.sort(np.concatenate(series))[::-1]
    estimate = Estimate(value=float(np.percentile(calls, 100 * (1 - TAIL))))
    if len(runs) < FEWEST_PAIRS:
        return estimate
    slow = [each > budget_ms for each in series]
    blocks = [b for each in slow for b in np.array_split(each, max(len(each) // _BLOCK_CALLS, 1))]
    together = max(assumed_burst(budget_ms), _design_effect(blocks), _design_effect(slow))
    trials, alpha = len(calls) / together, _p99_alpha(len(runs))
    ranks = range(len(calls))
    # Were the kth slowest call the p99, k calls would lie above it.
    too_rare = bisect_left(
        ranks, True, key=lambda k: upper_bound(k / together, trials, alpha) > TAIL
    )
    too_common = bisect_left(
        ranks, True, key=lambda k: lower_bound(k / together, trials, alpha) > TAIL
    )
    if too_rare > 0:
        estimate.high = float(calls[too_rare - 1])
    if too_common < len(calls):
        estimate.low = float(calls[too_common - 1])
    return estimate


def throughput_estimate(runs: Sequence[ProcessRun], rows: int, comparisons: int) -> Estimate:
    """Nothing is trimmed: stalls are part of the mean."""
    ms = _mean_estimate([float(np.mean(run.latencies_ms)) for run in runs], comparisons)

    def rate(latency_ms: float | None) -> float | None:
        return 1000 * rows / latency_ms if latency_ms and latency_ms > 0 else None

    return Estimate(value=1000 * rows / ms.value, low=rate(ms.high), high=rate(ms.low))


def memory_estimate(runs: Sequence[ProcessRun], comparisons: int) -> Estimate | None:
    """A budget holds for every process, so the upper bound is at least the highest peak."""
    peaks = [run.peak_memory_mib for run in runs if run.peak_memory_mib is not None]
    if not peaks:
        return None
    estimate = _mean_estimate(peaks, comparisons)
    if estimate.low is not None and estimate.high is not None:
        estimate.low, estimate.high = max(estimate.low, 0), max(estimate.high, *peaks)
    return estimate


def _mean_estimate(values: Sequence[float], comparisons: int) -> Estimate:
    mean, n = float(np.mean(values)), len(values)
    if n < FEWEST_PAIRS:
        return Estimate(value=mean)
    t = float(stdtrit(n - 1, 1 - error_rate(n, comparisons) / 2))
    margin = t * float(np.std(values, ddof=1)) / math.sqrt(n)
    return Estimate(value=mean, low=mean - margin, high=mean + margin)


def _p99_alpha(processes: int) -> float:
    look, _ = look_at(processes)
    return _P99_ERROR_RATE / (look * (look + 1))


def _design_effect(groups: Sequence[NDArray[np.bool_]]) -> float:
    """How many times more the count of slow calls varies than it would for independent calls."""
    hits, sizes = np.array([[group.sum(), len(group)] for group in groups]).T
    share = hits.sum() / sizes.sum()
    if share in (0, 1):
        return 1
    spread = ((hits - share * sizes) ** 2).sum() * len(groups) / (len(groups) - 1)
    return float(spread / (sizes.sum() * share * (1 - share)))
