"""Exact confidence bounds on a proportion. The counts may be fractional."""

from scipy.special import betaincinv


def lower_bound(hits: float, trials: float, alpha: float) -> float:
    """Clopper and Pearson's one-sided bound, which errs with a chance of at most `alpha`."""
    return float(betaincinv(hits, trials - hits + 1, alpha)) if hits > 0 else 0.0


def upper_bound(hits: float, trials: float, alpha: float) -> float:
    return 1 - lower_bound(trials - hits, trials, alpha)
