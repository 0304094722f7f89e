"""Change samples that were already planned: for another model, or to have no batch."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from batchgauge_profiling.inputs.binding import bind, mismatch
from batchgauge_profiling.inputs.declared.interface import Interface
from batchgauge_profiling.inputs.declared.signature import Signature
from batchgauge_profiling.inputs.plan import Address, Sample, TensorPlan, leaves_of

_MOST_TRIES = 16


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


def other_batch_axes(sample: Sample, chosen: Collection[str]) -> Iterator[dict[Address, int]]:
    """Other places where the inputs after the first may have their batch, as an RNN's state has.

    The tensors of one argument move together. `chosen` names those that the config has settled.
    """
    plans = {a: leaf for a, leaf in sample.leaves.items() if isinstance(leaf, TensorPlan)}
    groups: dict[str, list[Address]] = {}
    for address in list(plans)[1:]:
        if plans[address].name not in chosen:
            groups.setdefault(address[0], []).append(address)

    def moves(group: list[Address]) -> Iterator[dict[Address, int]]:
        yield {}
        for axis in (1, 2):
            rows = (sample.own_batch_size,)
            fit = [a for a in group if plans[a].shape[axis : axis + 1] == rows]
            if move := {a: axis for a in fit if plans[a].batch_axis != axis}:
                yield move

    for choice in itertools.islice(itertools.product(*map(moves, groups.values())), 1, _MOST_TRIES):
        yield {address: axis for move in choice for address, axis in move.items()}


def with_batch_axes(sample: Sample, axes: Mapping[Address, int], signature: Signature) -> Sample:
    leaves = sample.leaves.items()
    moved = {a: replace(leaf, batch_axis=axes[a]) if a in axes else leaf for a, leaf in leaves}
    return bind(sample.id, moved, signature)


def without_batching(samples: Sequence[Sample], signature: Signature) -> list[Sample]:
    def fixed(leaf: Any) -> Any:
        return replace(leaf, batch_axis=None) if isinstance(leaf, TensorPlan) else leaf

    return [
        bind(
            sample.id, {address: fixed(leaf) for address, leaf in sample.leaves.items()}, signature
        )
        for sample in samples
    ]
