"""The rules of a measurement and of a batch sweep, as pure functions of timings."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from batchgauge.config.schema import Config

OPEN_SWEEP_LIMIT = 65_536
"""Where a sweep with no `max_batch_size` ends. A model that does no work never saturates."""


def is_stable(window_means: Sequence[float], config: Config) -> bool:
    """Whether each of the last windows' means lies close enough to their own mean."""
    if len(window_means) < max(config.min_trials, config.stabilization_windows):
        return False
    last = window_means[-config.stabilization_windows :]
    centre = fmean(last)
    return all(abs(mean - centre) <= centre * config.stability_percentage / 100 for mean in last)


def planned_sizes(
    config: Config, working_size: int = 1, low: int = 1, high: int | None = None
) -> list[int]:
    """The batch sizes to try, in order, for a model that is known to run at `working_size`.

    `low` and `high` are the range that its file declares. Sizes that were asked for stay.
    """
    if config.batch_sizes is not None:
        sizes = set(config.batch_sizes)
        runs_one = working_size == low and any(low <= size <= (high or size) for size in sizes)
        return sorted(sizes if runs_one or working_size == 1 else sizes | {working_size})
    last = max(min(config.max_batch_size or OPEN_SWEEP_LIMIT, high or sys.maxsize), working_size)
    doubled = (working_size << shift for shift in range(last.bit_length()))
    return sorted({low, last, *(size for size in doubled if size < last)})


@dataclass
class Saturation:
    """Follows one sample's throughput as the batch grows."""

    config: Config
    best: float = field(default=0.0, init=False)
    in_a_row: int = field(default=0, init=False)

    def record(self, throughput: float) -> bool:
        """Take the next size's throughput, and tell whether that size is saturated."""
        threshold = self.config.throughput_cutoff_threshold
        saturated = threshold is not None and throughput < (1 + threshold) * self.best
        self.in_a_row = self.in_a_row + 1 if saturated else 0
        self.best = max(self.best, throughput)
        return saturated

    @property
    def ends_sweep(self) -> bool:
        if self.config.batch_sizes is not None:
            return False
        return self.in_a_row >= max(self.config.throughput_backoff_limit, 1)
