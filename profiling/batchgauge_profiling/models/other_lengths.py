"""Find the axes besides the batch that a model leaves free, and call it at another length."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import torch
from torch.utils import _pytree as pytree

from batchgauge_profiling.formats import load_model
from batchgauge_profiling.formats.base import ModelFile
from batchgauge_profiling.inputs.batch import Batch, make_batch
from batchgauge_profiling.inputs.declared.interface import FreeAxes
from batchgauge_profiling.inputs.plan import Sample, TensorPlan
from batchgauge_profiling.inputs.values import is_lengths
from batchgauge_profiling.task import Task

Place = tuple[str, int]
"""A tensor's name, and one of its axes."""
AxisNames = Mapping[Place, str]

_MOST_CALLS = 24


def declared_axes(sample: Sample, axes: FreeAxes) -> AxisNames:
    return {
        (plan.name, index): axis.name
        for address, plan in sample.leaves.items()
        for index, axis in axes.get(address, {}).items()
        if isinstance(plan, TensorPlan) and index != plan.batch_axis and index < len(plan.shape)
    }


def probe_axes(task: Task, file: ModelFile, sample: Sample, batch_size: int | None) -> AxisNames:
    """Shorten each axis alone, then those of one size together. Only in a fork of its own, as
    a bad index spoils a GPU's process."""
    device = task.open_device().torch_device
    model, batch = load_model(file, device), make_batch(sample, batch_size).to(device)
    # At a length of 1 an axis would be broadcast, which proves nothing.
    sizes = {
        (plan.name, index): size
        for plan in sample.tensors
        for index, size in enumerate(plan.shape)
        if index != plan.batch_axis and size > 2
    }
    groups = [
        *([other for other in sizes if other == place] for place in sizes),
        *([o for o in sizes if (o[1], sizes[o]) == (p[1], sizes[p])] for p in sizes),
        *([other for other in sizes if sizes[other] == sizes[place]] for place in sizes),
    ]
    distinct = list(dict.fromkeys(map(tuple, groups)))
    given = {(p.name, index): name for p in sample.tensors for index, name in p.named_axes.items()}
    free: dict[Place, str] = {}
    for group in distinct[-_MOST_CALLS:]:
        if any(place in free for place in group):
            continue
        try:
            with torch.no_grad():
                shortened(batch, group).run(model.entry)
        except Exception:
            continue
        name = given.get(group[0]) or "{}_{}".format(*group[0]).replace(".", "_")
        free |= dict.fromkeys(group, name)
    return free


def shortened(batch: Batch, places: Collection[Place]) -> Batch:
    """A copy with the last quarter of each of these axes cut off."""
    tensors, shortest = [], None
    for plan, tensor in zip(batch.sample.tensors, batch.tensors, strict=True):
        for axis in (axis for name, axis in places if name == plan.name):
            length = tensor.shape[axis] - max(tensor.shape[axis] // 4, int(tensor.shape[axis] > 2))
            tensor, shortest = tensor.narrow(axis, 0, length), min(shortest or length, length)
        tensors.append(tensor.clone(memory_format=torch.contiguous_format))
    for plan, tensor in zip(batch.sample.tensors, tensors, strict=True):
        if shortest and tensor.ndim == 1 and is_lengths(plan.name):
            tensor.clamp_(max=shortest)
    return Batch(batch.sample, tensors)


def with_named_axes(sample: Sample, names: AxisNames) -> Sample:
    def named(plan: TensorPlan) -> TensorPlan:
        own = {axis: name for (tensor, axis), name in names.items() if tensor == plan.name}
        return replace(plan, named_axes={**plan.named_axes, **own})

    parts = sample.args, sample.kwargs, sample.leaves
    return Sample(sample.id, *pytree.tree_map_only(TensorPlan, named, parts))
