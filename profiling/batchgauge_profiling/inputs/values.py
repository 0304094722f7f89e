"""Choose valid and realistic values for a tensor that is given by its shape alone."""

import math
import re
from dataclasses import replace

import torch

from batchgauge.config.schema import InputSpec
from batchgauge_profiling.inputs.binding import mismatch
from batchgauge_profiling.inputs.declared.usage import Usage
from batchgauge_profiling.inputs.plan import TensorPlan
from batchgauge_profiling.weights import dtype_name

_MASK = re.compile("mask", re.IGNORECASE)
_PADDING_MASK = re.compile("pad.*mask", re.IGNORECASE)
_POSITIONS = re.compile(r"position|(^|[._])pos(_|$)", re.IGNORECASE)
_LENGTHS = re.compile(r"len(gth)?s?$", re.IGNORECASE)


def choose_values(
    plan: TensorPlan, name: str, spec: InputSpec | None, usage: Usage, sequence_length: int
) -> TensorPlan:
    """`name` is the method's own name for the input, which says more than an alias does."""
    if spec is not None and (spec.low is not None or spec.high is not None):
        return _within_range(plan, spec, usage)
    if _MASK.search(name) and usage.rows is None:
        # In torch's own layers, a true padding mask hides the token.
        hides = plan.dtype == torch.bool and _PADDING_MASK.search(name)
        return replace(plan, fill="constant", constant=0 if hides else 1)
    if usage.rows is not None:
        counts = _POSITIONS.search(name) and plan.shape
        high = min(usage.rows, _largest(plan.dtype) + 1)
        return replace(plan, fill="positions" if counts else "uniform", high=high)
    if plan.dtype.is_floating_point or plan.dtype.is_complex:
        return replace(plan, fill="normal")
    if plan.dtype == torch.uint8:
        return replace(plan, fill="uniform", high=256)
    return replace(plan, fill="constant", constant=sequence_length if _LENGTHS.search(name) else 1)


def is_lengths(name: str) -> bool:
    return bool(_LENGTHS.search(name))


def is_guess(plan: TensorPlan, name: str) -> bool:
    """Whether `choose_values` fell back on ones for want of anything better."""
    return plan.fill == "constant" and not (_MASK.search(name) or _LENGTHS.search(name))


def _within_range(plan: TensorPlan, spec: InputSpec, usage: Usage) -> TensorPlan:
    low = spec.low if spec.low is not None else 0 if (spec.high or 0) > 0 else (spec.high or 0) - 1
    high = spec.high if spec.high is not None else usage.rows or low + 1
    if not plan.dtype.is_floating_point:
        low, high = math.ceil(low), math.ceil(high)
    if usage.rows is not None and not 0 <= low < high <= usage.rows:
        raise mismatch(
            f"The input `{plan.name}` indexes a table of {usage.rows} rows, so its range is "
            f"0..{usage.rows - 1}, but the config allows {low}..{high - 1}.",
            f"Give it `low: 0, high: {usage.rows}`, or leave the range out.",
        )
    if not plan.dtype.is_floating_point:
        smallest = 0 if plan.dtype == torch.bool else torch.iinfo(plan.dtype).min
        if not smallest <= low < high <= _largest(plan.dtype) + 1:
            raise mismatch(
                f"The input `{plan.name}` is {dtype_name(plan.dtype)}, which does not hold the "
                f"range from {low} up to {high}.",
                "Change its `low`, `high` or `dtype`.",
            )
    return replace(plan, fill="uniform", low=low, high=high)


def _largest(dtype: torch.dtype) -> int:
    if dtype.is_floating_point:
        return int(2 / torch.finfo(dtype).eps)
    return 1 if dtype == torch.bool else torch.iinfo(dtype).max
