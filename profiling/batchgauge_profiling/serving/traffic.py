"""Requests that arrive at random, and the rule by which Triton's dynamic batcher groups them."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Mix:
    """The shapes that requests come in, from the smallest to the largest."""

    shares: tuple[float, ...] = (1.0,)
    sizes: tuple[tuple[int, ...], ...] = ((),)
    """For each shape, the length of every axis of every input."""
    pads: bool = True
    """If not, a batch ends before the first request of another shape."""

    @cached_property
    def _fits_in(self) -> list[set[int]]:
        def fits(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
            return len(small) == len(large) and all(map(int.__le__, small, large))

        return [{i for i, big in enumerate(self.sizes) if fits(own, big)} for own in self.sizes]

    def padded(self, shapes: Sequence[int]) -> int:
        """The smallest shape that holds all of these, or else the largest."""
        fitting = set.intersection(*(self._fits_in[shape] for shape in set(shapes)))
        return min(fitting, default=len(self.sizes) - 1)


@dataclass(frozen=True)
class Traffic:
    due: list[float]
    """When each request arrives, in seconds from the start."""
    shapes: list[int]
    mix: Mix

    @classmethod
    def poisson(cls, rate: float, count: int, mix: Mix, seed: int) -> "Traffic":
        """One seed gives the same pattern at every rate, so that settings meet the same bursts."""
        gaps, kinds = np.random.default_rng(seed).spawn(2)
        due = np.cumsum(gaps.standard_exponential(count)) / rate
        if len(mix.shares) == 1:
            return cls(due.tolist(), [0] * count, mix)
        return cls(due.tolist(), kinds.choice(len(mix.shares), count, p=mix.shares).tolist(), mix)


@dataclass(frozen=True)
class Batcher:
    """A free instance starts once the batch is full, or its oldest request has waited enough.

    It then takes all that has arrived, up to the largest batch. The simulator and the real run
    both follow this class.
    """

    max_batch_size: int = 1
    max_delay_s: float = 0.0

    def ready_at(self, traffic: Traffic, first: int) -> float:
        due, last = traffic.due, first + self.max_batch_size - 1
        waited = due[first] + self.max_delay_s
        return due[last] if last < len(due) and due[last] < waited else waited

    def take(self, traffic: Traffic, first: int, now: float) -> tuple[int, int]:
        """The size of the batch that starts now, and the shape that it runs at."""
        due, shapes, mix = traffic.due, traffic.shapes, traffic.mix
        end = bisect_right(due, now, first + 1, min(first + self.max_batch_size, len(due)))
        if end == first + 1 or len(mix.shares) == 1:
            return end - first, shapes[first]
        if mix.pads:
            return end - first, mix.padded(shapes[first:end])
        end = next((i for i in range(first, end) if shapes[i] != shapes[first]), end)
        return end - first, shapes[first]
