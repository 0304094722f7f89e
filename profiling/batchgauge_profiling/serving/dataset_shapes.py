"""Take the requests' shapes from the dataset: one real row for each, and how many rows have it."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch
from torch.utils import _pytree as pytree

from batchgauge_profiling.inputs.dataset import Dataset, Part
from batchgauge_profiling.inputs.plan import Sample, Stored, TensorPlan

_ROWS_AT_ONCE = 4096


def dataset_shapes(
    dataset: Dataset, samples: list[Sample], folder: Path
) -> tuple[list[Sample], list[float]]:
    """Only in a fork. The samples won't do: the p99 is often set by rows longer than any."""
    found: list[Sample] = []
    counts: list[float] = []
    for part in dataset.parts:
        sample = samples[part.sample]
        lengths = _lengths(part, sample)
        rows = dict(zip(lengths, part.rows, strict=True))
        for length, count in Counter(lengths).items():
            path = folder / f"{len(found)}.safetensors"
            request = _request(part, sample, rows[length], length, path)
            found.append(replace(request, id=len(samples) + len(found)))
            counts.append(count)
    return found, counts


def _mask(part: Part, sample: Sample) -> TensorPlan | None:
    """The attention mask, if the model takes any length along it."""
    for plan in sample.tensors:
        is_free = len(plan.shape) == 2 and plan.batch_axis == 0 and 1 in plan.named_axes
        if is_free and plan.name.endswith("attention_mask") and plan.name in part.columns:
            return plan
    return None


def _lengths(part: Part, sample: Sample) -> list[int | None]:
    """Each row's length without the padding at its end. None where that can't be told."""
    if (mask := _mask(part, sample)) is None:
        return [None] * len(part.rows)
    lengths: list[int | None] = []
    for start in range(0, len(part.rows), _ROWS_AT_ONCE):
        used = part.columns[mask.name].read(0, part.rows[start : start + _ROWS_AT_ONCE]) != 0
        lengths += (used * torch.arange(1, used.shape[1] + 1)).amax(1).clamp(min=1).tolist()
    return lengths


def _request(part: Part, sample: Sample, row: int, length: int | None, path: Path) -> Sample:
    from safetensors.torch import save_file

    mask, tensors = _mask(part, sample), {}
    for plan in sample.tensors:
        if column := part.columns.get(plan.name):
            tensor = column.read(plan.batch_axis, [row])
            padded = mask and tensor.shape[1:2] == part.columns[mask.name].shape[1:]
            cut = tensor[:, :length] if padded and 1 in plan.named_axes else tensor
            tensors[plan.name] = cut.contiguous()
    save_file(tensors, path)

    def stored(plan: TensorPlan) -> TensorPlan:
        if plan.name not in tensors:
            return plan
        source = Stored(path, plan.name, "safetensors")
        return replace(plan, shape=tuple(tensors[plan.name].shape), fill="stored", stored=source)

    call = sample.args, sample.kwargs, sample.leaves
    return Sample(sample.id, *pytree.tree_map_only(TensorPlan, stored, call))
