"""Measure for the simulator: calls at each batch size, and what instances cost each other."""

import time
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

import numpy as np

from batchgauge.errors import BatchgaugeError
from batchgauge.host.machine import memory_limit_bytes
from batchgauge_profiling.runtimes import runtime_of
from batchgauge_profiling.runtimes.base import PYTHON
from batchgauge_profiling.serving.costs import Costs
from batchgauge_profiling.serving.instances import Instance, Pool
from batchgauge_profiling.serving.search import Goal
from batchgauge_profiling.serving.triton.config import Endpoint
from batchgauge_profiling.system.forks import TIMEOUT

LARGEST_BATCH = 1024
_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512, LARGEST_BATCH)
_MOST_ON_A_GPU, _MOST_ON_A_CPU = 4, 16
_ROUNDS, _ROUNDS_S, _TOGETHER_S, _TOGETHER_CALLS = 5, 0.6, 0.25, 5
_LONGEST_CALL = 0.6
"""Of the limit. A request may wait for one batch and then run in the next."""
_WORTHWHILE_GAIN = 1.05


class Survey:
    def __init__(self, pool: Pool, goal: Goal, largest: int, deadline: float) -> None:
        self._pool, self._goal, self._largest, self._deadline = pool, goal, largest, deadline
        self._on_gpu = pool.served.variant.recipe.runner.device == "cuda"
        self._peak_bytes = 0
        self.endpoint: Endpoint | None = None
        self.notes: list[str] = []

    def run(self, cores: int) -> Iterator[Costs]:
        """The costs for each way to divide the cores, the most threads first."""
        if self._on_gpu:
            yield self._together(self._alone(None), _MOST_ON_A_GPU)
            return
        shares = {cores // instances for instances in _doubling(min(cores, _MOST_ON_A_CPU))}
        for threads in sorted(shares, reverse=True):
            if self.endpoint and self._is_late():
                return
            self._pool.use_threads(threads)
            costs = self._alone(threads)
            fit = memory_limit_bytes() // (2 * max(self._peak_bytes, 1))
            yield self._together(costs, min(cores // threads, _MOST_ON_A_CPU, fit))

    def _alone(self, threads: int | None) -> Costs:
        pool = self._pool
        sizes = self._sizes()
        if self.endpoint is None:
            (self.endpoint,) = pool.run(1, Instance.endpoint, sizes[:2])
            # As in Triton, whose Python back end gives each instance a process.
            pool.one_process = self._on_gpu and self.endpoint.backend != PYTHON
            if not self.endpoint.outputs_have_rows:
                self._largest, sizes = 1, [1]
        pool.run(1, Instance.warm, sizes, 1, 0)
        (rounds,) = pool.run(1, Instance.time_rounds, sizes, _ROUNDS, _ROUNDS_S)
        medians = np.median(rounds, axis=0)
        return Costs(
            tuple(sizes),
            medians.reshape(-1, len(sizes)),
            (rounds / medians).ravel(),
            threads=threads,
            rounds_up=runtime_of(pool.served.variant.recipe.runner).binds_one_shape,
        )

    def _sizes(self) -> list[int]:
        """Rising, until a batch is too slow for the limit, gains nothing, or does not run."""
        sizes: list[int] = []
        best_size, best_rate, shares = 1, 0.0, self._goal.mix.shares
        for size in sorted({min(size, self._largest) for size in _SIZES}):
            # A trace unrolls a loop over the rows of its example, whose number may be any.
            check_rows = size > 1 and self.endpoint is None
            try:
                ((seconds, peak),) = self._pool.run(1, Instance.try_size, size, check_rows)
            except BatchgaugeError as error:
                if not sizes or error.code == TIMEOUT:
                    raise
                self._pool.close()  # A failed CUDA kernel spoils its process.
                self._largest = sizes[-1]
                self.notes.append(f"No batch over {sizes[-1]} was planned. {error.message}")
                break
            sizes.append(size)
            self._peak_bytes = peak
            mean = float(np.dot(shares, seconds))
            if size / mean > _WORTHWHILE_GAIN * best_rate:
                best_size, best_rate = size, size / mean
            fills_host = not self._on_gpu and 4 * peak > memory_limit_bytes()
            too_slow = mean > _LONGEST_CALL * self._goal.limit_s
            if too_slow or fills_host or size >= max(4 * best_size, 8) or self._is_late():
                break
        return sizes

    def _together(self, costs: Costs, most: int) -> Costs:
        """Run several instances flat out, at the least and the largest batch."""
        shape, largest = int(np.argmax(self._goal.mix.shares)), costs.sizes[-1]
        slowdowns = {}

        def slowdown(count: int, size: int) -> float:
            alone = costs.medians[shape][size] * float(costs.spread.mean())
            until = time.monotonic() + max(_TOGETHER_S, _TOGETHER_CALLS * alone)
            parts = self._pool.run(count, Instance.time_until, shape, size, until)
            # From their total throughput, as a device may not share itself fairly.
            return max(count / sum(alone / fmean(part) for part in parts), 1.0)

        for count in _doubling(most)[1:]:
            if self._is_late():
                break
            try:
                self._pool.run(count, Instance.warm, sorted({1, largest}), largest, 0)
                least = slowdown(count, 1)
                slowdowns[count] = least, slowdown(count, largest) if largest > 1 else least
            except BatchgaugeError as error:
                if error.code == TIMEOUT:
                    raise
                self._pool.close()
                self.notes.append(f"{count} instances did not run together: {error.message}")
                break
            print(f"{count} instances slow each other by {slowdowns[count]}", flush=True)
        return replace(costs, slowdowns=slowdowns)

    def _is_late(self) -> bool:
        note = "Some settings were left untried for lack of time: raise `serving.max_time_s`."
        if (late := time.monotonic() > self._deadline) and note not in self.notes:
            self.notes.append(note)
        return late


def _doubling(most: int) -> list[int]:
    return sorted({1, max(most, 1), *(1 << power for power in range(most.bit_length()))})
