"""A discrete-event simulation of one device: a queue, a batcher, and instances that share it."""

import itertools
import math
from bisect import bisect_left
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from batchgauge_profiling.serving.costs import Costs
from batchgauge_profiling.serving.traffic import Batcher, Floats, Mix, Traffic

_CAPACITY_BATCHES = 200


@dataclass(frozen=True)
class Setting:
    costs: Costs
    batcher: Batcher
    instances: int = 1

    def capacity(self, mix: Mix) -> float:
        """Requests a second when the queue is never empty."""
        costs, largest = self.costs, self.batcher.max_batch_size
        if largest == 1 or len(mix.shares) == 1:
            size = float(largest)
            seconds = float(np.dot(mix.shares, [row[largest] for row in costs.medians]))
        else:
            traffic, first, calls = Traffic.poisson(1, _CAPACITY_BATCHES * largest, mix, 0), 0, []
            for _ in range(_CAPACITY_BATCHES):
                taken, shape = self.batcher.take(traffic, first, math.inf)
                calls.append(costs.medians[shape][taken])
                first += taken
            size, seconds = first / _CAPACITY_BATCHES, fmean(calls)
        stretch = costs.stretches[round(size)][self.instances]
        return self.instances * size / (seconds * stretch * float(costs.spread.mean()))


def simulate(setting: Setting, traffic: Traffic) -> Floats:
    """Each request's latency, in seconds."""
    ends, sizes = _serve(setting, traffic, math.inf, math.inf)
    return np.asarray(np.repeat(ends, sizes) - traffic.due)


def holds(setting: Setting, traffic: Traffic, limit_s: float, quantile: float) -> bool:
    """Whether that share of the requests is answered in time. A miss ends the simulation early."""
    ends, _ = _serve(setting, traffic, limit_s, (1 - quantile) * len(traffic.due))
    return bool(ends)


def _serve(
    setting: Setting, traffic: Traffic, limit_s: float, most_late: float
) -> tuple[list[float], list[int]]:
    """Each batch's end and size, or nothing once too many requests were late."""
    batcher, costs, due = setting.batcher, setting.costs, traffic.due
    medians, stretches, count = costs.medians, costs.stretches, len(due)
    spread = itertools.cycle(costs.spread[:count].tolist())
    ends: list[float] = []
    sizes: list[int] = []
    running: list[list[Any]] = []  # For each busy instance: its end, batch, first request and size.
    now, first, late = 0.0, 0, 0
    while first < count or running:
        before = len(running)
        start = math.inf
        if first < count and before < setting.instances:
            start = max(now, batcher.ready_at(traffic, first))
        if running and (soonest := min(running))[0] <= start:
            running.remove(soonest)
            now, batch, oldest, size = soonest
            ends[batch], busy, started = now, before - 1, None
            if now - due[oldest] > limit_s:
                late += bisect_left(due, now - limit_s, oldest, oldest + size) - oldest
                if late > most_late:
                    return [], []
        else:
            now, busy = start, before + 1
            size, shape = batcher.take(traffic, first, now)
            seconds = medians[shape][size] * next(spread) * stretches[size][busy]
            started = [now + seconds, len(ends), first, size]
            ends.append(math.nan)
            sizes.append(size)
            first += size
        # What is left of the other calls now goes faster or slower.
        for call in running:
            stretch = stretches[call[3]]
            call[0] = now + (call[0] - now) * stretch[busy] / stretch[before]
        if started:
            running.append(started)
    return ends, sizes
