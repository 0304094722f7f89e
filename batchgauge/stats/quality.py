"""Confidence bounds on the quality metrics. Each is a function of the number of rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from scipy.special import ndtri, stdtrit

from batchgauge.stats.proportions import lower_bound, upper_bound

ALPHA = 0.05
FEWEST_ROWS = 30
"""For the bounds that rest on a normal approximation."""
_HEAVY_TAILS = 1.5
"""Squared rank differences are so skewed that Johnson's term alone leaves 9% of misses."""
_MOST_ROWS = 10**8
_Z = float(ndtri(1 - ALPHA))

Bounds = tuple[float | None, float | None]


@dataclass(frozen=True)
class Score:
    value: float
    bounds: Callable[[int], Bounds]
    """Its lower and upper bound, had it come from so many rows."""

    def rows_needed(self, least: float) -> int | None:
        """With how many rows this same score would lie clearly on one side of `least`."""

        def decides(rows: int) -> bool:
            low, high = self.bounds(rows)
            return (low is not None and low >= least) or (high is not None and high < least)

        if not decides(_MOST_ROWS):
            return None
        too_few, enough = 0, _MOST_ROWS
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            too_few, enough = (too_few, middle) if decides(middle) else (middle, enough)
        return enough


def agreement(share: float) -> Score:
    def bounds(rows: int) -> Bounds:
        return lower_bound(share * rows, rows, ALPHA), upper_bound(share * rows, rows, ALPHA)

    return Score(share, bounds)


def mean_score(mean: float, variance: float, skewness: float) -> Score:
    """A t-bound, widened by Johnson's term for skewness: a few rows hold most of the loss."""

    def bounds(rows: int) -> Bounds:
        if rows < FEWEST_ROWS:
            return None, None
        error = math.sqrt(variance / (rows - 1))
        t = float(stdtrit(rows - 1, 1 - ALPHA))
        shift = skewness * (2 * _Z**2 + 1) / (3 * math.sqrt(rows))
        return mean - (t - min(shift, 0)) * error, min(mean + (t + max(shift, 0)) * error, 1)

    return Score(mean, bounds)


def rank_correlation(rho: float, by_row: Score) -> Score:
    """Fisher's transform, with Bonett and Wright's variance for Spearman's coefficient.

    That is too narrow where a few rows move far, so the bound of `by_row`, the same coefficient
    as a mean over the rows, holds where it is lower.
    """

    def bounds(rows: int) -> Bounds:
        if rows < FEWEST_ROWS:
            return None, None
        one_swap = 1 - 12 / (rows * (rows**2 - 1))
        centre = math.atanh(max(min(rho, one_swap, 1 - 1e-15), -0.999999))
        margin = _Z * math.sqrt((1 + rho**2 / 2) / (rows - 3))
        low = min(
            math.tanh(centre - margin), rho - _HEAVY_TAILS * (rho - (by_row.bounds(rows)[0] or rho))
        )
        return low, max(math.tanh(centre + margin), rho)

    return Score(rho, bounds)


def kept_accuracy(right: float, lost: float, gained: float) -> Score:
    """The candidate's accuracy over the reference's, from three shares of the rows.

    `right` is the reference's accuracy. `lost` rows only it gets right, and `gained` rows only
    the candidate. Their exact bounds are combined as in Zou and Donner's MOVER method.
    """
    value = 1 + (gained - lost) / right

    def bounds(rows: int) -> Bounds:
        def margins(share: float) -> tuple[float, float]:
            low, high = (bound(share * rows, rows, ALPHA) for bound in (lower_bound, upper_bound))
            return share - low, high - share

        (lost_down, lost_up), (gained_down, gained_up) = margins(lost), margins(gained)
        low = value - math.hypot(lost_up, gained_down) / right
        return max(low, 0), value + math.hypot(lost_down, gained_up) / right

    return Score(value, bounds)
