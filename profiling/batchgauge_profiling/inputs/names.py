"""What the report calls each sample."""

import itertools
from collections import Counter
from collections.abc import Sequence

from batchgauge.config.schema import Config
from batchgauge_profiling.inputs.plan import Sample, shape_text


def sample_names(samples: Sequence[Sample], config: Config, files: Sequence[str]) -> list[str]:
    """By its file or its `dims`, or else by its shapes. No two names are equal."""
    dims = config.dims or {}
    if files:
        given = list(files)
    else:
        given = [
            " ".join(f"{name}={size}" for name, size in zip(dims, sizes, strict=True))
            for sizes in itertools.product(*dims.values())
        ]
    if len(given) != len(samples):
        given = [""] * len(samples)
    if len(samples) == 1:
        return given
    names = [name or _shapes(sample) for name, sample in zip(given, samples, strict=True)]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} #{n}" for n, name in enumerate(names, 1)]


def _shapes(sample: Sample) -> str:
    for plan in sample.tensors:
        if plan.name == "input_ids" and len(plan.shape) == 2 and 1 in plan.named_axes:
            return f"{plan.shape[1]} tokens"
    axes = {
        name: plan.shape[axis]
        for plan in sample.tensors
        for axis, name in plan.named_axes.items()
        if axis != plan.batch_axis
    }
    if axes:
        return " ".join(f"{name}={size}" for name, size in axes.items())
    return " ".join(f"{plan.name}={shape_text(plan.shape)}" for plan in sample.tensors[:2])
