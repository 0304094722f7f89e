"""Change samples that were already planned: for another model, or to have no batch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from batchgauge_profiling.inputs.binding import bind, mismatch
from batchgauge_profiling.inputs.interface import Interface
from batchgauge_profiling.inputs.plan import Address, Sample, TensorPlan, leaves_of
from batchgauge_profiling.inputs.signature import Signature


def adopt_samples(samples: Sequence[Sample], model: Interface) -> list[Sample]:
    """Another model's inputs for this one, with floats in this one's own precision."""
    signature = model.signature
    dtypes = {address: usage.dtype for address, usage in model.usages.items()}
    example = leaves_of(model.example).items()
    dtypes |= {address: leaf.dtype for address, leaf in example if isinstance(leaf, torch.Tensor)}

    def cast(leaf: Any, dtype: torch.dtype | None) -> Any:
        is_float = isinstance(leaf, TensorPlan) and leaf.dtype.is_floating_point
        return (
            replace(leaf, dtype=dtype) if is_float and dtype and dtype.is_floating_point else leaf
        )

    adopted = []
    for sample in samples:
        renamed = _renamed(sample, signature).items()
        leaves = {address: cast(leaf, dtypes.get(address)) for address, leaf in renamed}
        adopted.append(bind(sample.id, leaves, signature))
    return adopted


def _renamed(sample: Sample, signature: Signature) -> dict[Address, Any]:
    """Parameters whose names changed bind by position."""
    parameters = [parameter.name for parameter in signature.parameters]
    roots = list(dict.fromkeys(address[0] for address in sample.leaves))
    if set(roots) <= set(parameters):
        return sample.leaves
    names = dict(zip(roots, parameters, strict=False))
    moved = any(old != new and old in parameters for old, new in names.items())
    if moved or len(roots) > len(parameters):
        raise mismatch(f"The inputs {', '.join(roots)} do not fit {signature}.")
    return {(names[address[0]], *address[1:]): leaf for address, leaf in sample.leaves.items()}


def without_batching(samples: Sequence[Sample], signature: Signature) -> list[Sample]:
    def fixed(leaf: Any) -> Any:
        return replace(leaf, batch_axis=None) if isinstance(leaf, TensorPlan) else leaf

    return [
        bind(
            sample.id, {address: fixed(leaf) for address, leaf in sample.leaves.items()}, signature
        )
        for sample in samples
    ]
