"""Give sizes to the axes that a file leaves free, and read the range of its batch."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from batchgauge.errors import InputError
from batchgauge.quoting import listed, quoted
from batchgauge.report import Notice
from batchgauge_profiling.inputs.declared.interface import FreeAxes, FreeAxis
from batchgauge_profiling.inputs.plan import Address, Sample, TensorPlan

_BATCH = re.compile(r"batch(_?size)?|bs", re.IGNORECASE)
_TOKENS = 128
_GUESSES = {"channel": 3, "height": 224, "width": 224}


def named_batch_axis(axes: Mapping[int, FreeAxis]) -> int | None:
    return next((index for index, axis in axes.items() if _BATCH.fullmatch(axis.name)), None)


def with_sizes(
    leaves: Mapping[Address, Any], axes: FreeAxes, open_axes: FreeAxes, dims: Mapping[str, int]
) -> tuple[dict[Address, Any], list[Notice]]:
    """`open_axes` are those of `axes` that no sample and no shape has given a size."""
    sizes = {
        axis.name: plan.shape[index]
        for address, own in axes.items()
        for index, axis in own.items()
        if isinstance(plan := leaves.get(address), TensorPlan)
        and index < len(plan.shape)
        and index not in open_axes.get(address, {})
    } | dict(dims)
    unknown = {
        axis.name: (address, index)
        for address, own in reversed(list(open_axes.items()))
        for index, axis in own.items()
        if axis.name not in sizes and not axis.has_example
    }
    lengths = [name for name, place in unknown.items() if _counts_tokens(name, axes, leaves)]
    if len(lengths) < len(unknown):
        raise _ask(unknown, leaves, dims)
    sizes |= dict.fromkeys(lengths, _TOKENS)
    result = dict(leaves)
    for address, own in open_axes.items():
        plan = result[address]
        shape = tuple(
            sizes.get(own[i].name, n) if i in own else n for i, n in enumerate(plan.shape)
        )
        if shape != plan.shape:
            result[address] = replace(plan, shape=shape, fill="normal", stored=None)
        named = {index: axis.name for index, axis in own.items() if axis.name in dims}
        result[address] = replace(result[address], named_axes={**plan.named_axes, **named})
    message = (
        f"The file leaves {listed(lengths)} free, so it was timed at {_TOKENS} tokens. For other "
        f"lengths send text, or set `{_as_dims(dict.fromkeys(lengths, _TOKENS))}`."
    )
    return result, [Notice(code="guessed_length", message=message)] if lengths else []


def _counts_tokens(name: str, axes: FreeAxes, leaves: Mapping[Address, Any]) -> bool:
    """Whether it is the length of rows of integers."""
    return any(
        isinstance(plan := leaves.get(address), TensorPlan)
        and len(plan.shape) == 2
        and not plan.dtype.is_floating_point
        for address, own in axes.items()
        if any(axis.name == name for axis in own.values())
    )


def _ask(
    unknown: Mapping[str, tuple[Address, int]],
    leaves: Mapping[Address, Any],
    dims: Mapping[str, int],
) -> InputError:
    def guess(name: str, address: Address, index: int) -> int:
        by_name = (size for word, size in _GUESSES.items() if word in name.lower())
        is_image = len(leaves[address].shape) == 4
        return next(by_name, (3 if index == 1 else 224) if is_image else _TOKENS)

    places = (f"{quoted(n)} (axis {i} of {quoted('.'.join(a))})" for n, (a, i) in unknown.items())
    sizes = {name: guess(name, *place) for name, place in unknown.items()}
    return InputError(
        "inputs_required",
        f"Nothing gives a size for {', '.join(places)}.",
        "Send `samples`, or this config. Its sizes are guesses, so put in your own:\n"
        + _as_dims({**dims, **sizes}),
    )


def _as_dims(sizes: Mapping[str, int]) -> str:
    return f"dims: {json.dumps({name: [size] for name, size in sizes.items()})}"


def batch_range(sample: Sample, axes: FreeAxes) -> tuple[int, int | None]:
    """The least and the most rows that the file declares."""
    free = [
        axes[address][plan.batch_axis]
        for address, plan in sample.leaves.items()
        if isinstance(plan, TensorPlan)
        and plan.batch_axis is not None
        and plan.batch_axis in axes.get(address, {})
    ]
    highs = (axis.high for axis in free if axis.high is not None)
    return max((axis.low for axis in free), default=1), min(highs, default=None)
