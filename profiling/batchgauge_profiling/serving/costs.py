"""How long a call takes: by its shape, its batch size, and how many instances are busy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from batchgauge_profiling.serving.traffic import Floats


class Call(NamedTuple):
    """One batch of a real run. Times are in seconds from the run's start."""

    first: int
    size: int
    shape: int
    start: float
    """When it could have started, so that a late wake-up counts as part of the call."""
    end: float


@dataclass(frozen=True, eq=False)
class Costs:
    sizes: tuple[int, ...]
    """The batch sizes that were measured, rising from 1."""
    seconds: Floats
    """The median call of an instance that runs alone, by shape and then by size."""
    spread: Floats = field(default_factory=lambda: np.ones(1))
    """Calls over their medians. They stay in their order, as slow calls come in bursts."""
    slowdowns: Mapping[int, tuple[float, float]] = field(default_factory=dict)
    """By the number of busy instances: how many times as long the least and largest size take."""
    threads: int | None = None
    rounds_up: bool = False
    """Whether a batch is filled up to the next of `sizes`, as for a CUDA graph."""

    @property
    def instance_counts(self) -> list[int]:
        return sorted({1, *self.slowdowns})

    @cached_property
    def medians(self) -> list[list[float]]:
        """By shape, and then by every batch size from 0."""
        every = np.arange(self.sizes[-1] + 1)
        if self.rounds_up:
            return [row[np.searchsorted(self.sizes, every)].tolist() for row in self.seconds]
        return [np.interp(every, self.sizes, row).tolist() for row in self.seconds]

    @cached_property
    def stretches(self) -> list[list[float]]:
        """The slowdown by every batch size from 0, and then by busy instances from 0."""
        counts = self.instance_counts
        ends = np.array([self.slowdowns.get(count, (1.0, 1.0)) for count in counts])
        least, largest = (np.interp(range(counts[-1] + 1), counts, end) for end in ends.T)
        along = np.log(np.arange(self.sizes[-1] + 1).clip(1)) / np.log(max(self.sizes[-1], 2))
        return [(least + share * (largest - least)).tolist() for share in along]

    def corrected(self, runs: Sequence[Sequence[Call]]) -> "Costs":
        """With the spread that real runs showed, which also holds any error in the medians."""
        return replace(self, spread=np.concatenate([self._ratios(calls) for calls in runs]))

    def _ratios(self, calls: Sequence[Call]) -> Floats:
        _, sizes, shapes, starts, ends = (np.array(column) for column in zip(*calls, strict=True))
        times = np.concatenate([starts, ends])
        order = np.argsort(times, kind="stable")
        times, busy = times[order], np.cumsum(np.repeat([1, -1], len(calls))[order])
        busy_seconds = np.concatenate([[0], np.cumsum(busy[:-1] * np.diff(times))])
        shared = np.interp(ends, times, busy_seconds) - np.interp(starts, times, busy_seconds)
        counts = range(self.instance_counts[-1] + 1)
        expected = [
            self.medians[shape][size] * np.interp(mean_busy, counts, self.stretches[size])
            for shape, size, mean_busy in zip(shapes, sizes, shared / (ends - starts), strict=True)
        ]
        return np.asarray((ends - starts) / expected, dtype=np.float64)
