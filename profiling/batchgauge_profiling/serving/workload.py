"""Decide which shapes the requests have, and how often each comes."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.serving.traffic import Mix

_MOST_SHAPES = 8
"""Each is measured at every batch size."""


def request_mix(
    samples: Sequence[Sample], weights: Sequence[float] | None
) -> tuple[list[Sample], Mix]:
    """One sample for each shape. Past `_MOST_SHAPES`, a rare shape counts as the next larger."""
    totals: dict[tuple[int, ...], float] = defaultdict(float)
    examples: dict[tuple[int, ...], Sample] = {}
    for sample, weight in zip(samples, weights or [1.0] * len(samples), strict=True):
        if weight:
            totals[_sizes(sample)] += weight / max(weights or [1.0])
            examples.setdefault(_sizes(sample), sample)
    shapes = sorted(totals, key=lambda sizes: (examples[sizes].bytes_at(1), sizes))
    up_to = np.cumsum([totals[sizes] for sizes in shapes]) / math.fsum(totals.values())
    kept = list(range(len(shapes)))
    if len(shapes) > _MOST_SHAPES:
        steps = np.arange(1, _MOST_SHAPES) / _MOST_SHAPES
        kept = sorted({*np.searchsorted(up_to, steps).tolist(), len(shapes) - 1})
    shares = np.diff(up_to[kept], prepend=0)
    mix = Mix(tuple(shares.tolist()), tuple(shapes[index] for index in kept))
    return [examples[sizes] for sizes in mix.sizes], mix


def _sizes(sample: Sample) -> tuple[int, ...]:
    return tuple(size for plan in sample.tensors for size in plan.shape_at(1))
