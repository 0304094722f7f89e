"""Real rows for judging outputs. They stay on disk, and are read a few at a time."""

import math
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from batchgauge.errors import InputError
from batchgauge.packages.samples import inspect_sample
from batchgauge.quoting import listed, quoted
from batchgauge_profiling.inputs.batch import Batch, make_tensor
from batchgauge_profiling.inputs.plan import Sample, TensorPlan, shape_text
from batchgauge_profiling.task import Task
from batchgauge_profiling.weights import dtype_name

_READ_BYTES = 1 << 20
_LABEL_NAMES = ("label", "labels", "target", "targets")


@dataclass(frozen=True)
class Column:
    """One array: an .npy file, or the tensor `key` of a .safetensors file."""

    path: Path
    key: str | None
    shape: tuple[int, ...] = ()
    dtype: torch.dtype = torch.float32

    def read(self, axis: int | None = None, rows: Sequence[int] = ()) -> torch.Tensor:
        """The file is mapped anew each time, so that the pages that were read are let go."""
        if self.key is not None:
            from safetensors import safe_open

            with safe_open(self.path, framework="pt") as file:
                tensor: torch.Tensor = file.get_tensor(self.key)
                if axis is None:
                    return tensor.clone()
                return tensor.index_select(axis, torch.tensor(rows, dtype=torch.int64))
        whole = np.load(self.path, mmap_mode="r")
        part = whole if axis is None else whole[(slice(None),) * axis + (list(rows),)]
        return torch.from_numpy(np.array(part, part.dtype.newbyteorder("="), order="C"))


@dataclass(frozen=True)
class Part:
    """The rows of one file."""

    sample: int
    """The sample that gives the call's form, and the arguments that the file lacks."""
    columns: Mapping[str, Column]
    """By the names of that sample's tensors."""
    labels: Column | None
    rows: Sequence[int]


@dataclass(frozen=True)
class RowBatch:
    """Rows for one call. The last of a file is padded with repeats, as a batch may be fixed."""

    sample: int
    tensors: Mapping[str, torch.Tensor]
    size: int | None
    real: int
    labels: NDArray[Any] | None

    def for_model(self, samples: Sequence[Sample]) -> Batch:
        sample = samples[self.sample]
        tensors = [
            self.tensors[plan.name].to(plan.dtype, copy=True).contiguous()
            if plan.name in self.tensors
            else make_tensor(plan, self.size)
            for plan in sample.tensors
        ]
        return Batch(sample, tensors)


@dataclass(frozen=True)
class Dataset:
    parts: Sequence[Part]

    def __len__(self) -> int:
        return sum(len(part.rows) for part in self.parts)

    def batches(self, samples: Sequence[Sample], size: int | None) -> Iterator[RowBatch]:
        for part in self.parts:
            axes = {plan.name: plan.batch_axis for plan in samples[part.sample].tensors}
            step = size or 1
            row_bytes = sum(
                math.prod(c.shape) * c.dtype.itemsize // max(c.shape[axes[name] or 0], 1)
                for name, c in part.columns.items()
                if axes[name] is not None
            )
            at_once = step * max(_READ_BYTES // max(row_bytes * step, 1024), 1)
            for start in range(0, len(part.rows), at_once):
                yield from _read(part, axes, part.rows[start : start + at_once], size)

    def split(self, count: int, seed: int) -> tuple["Dataset", "Dataset"]:
        """`count` rows drawn at random, and the others."""
        drawn = np.zeros(len(self), bool)
        drawn[np.random.default_rng(seed).permutation(len(self))[:count]] = True
        masks = np.split(drawn, np.cumsum([len(part.rows) for part in self.parts], dtype=int))[:-1]

        def chosen(value: bool) -> Dataset:
            pairs = zip(self.parts, masks, strict=True)
            return Dataset(
                [replace(p, rows=np.asarray(p.rows)[m == value].tolist()) for p, m in pairs]
            )

        return chosen(True), chosen(False)


def _read(
    part: Part, axes: Mapping[str, int | None], rows: Sequence[int], size: int | None
) -> Iterator[RowBatch]:
    step = size or 1
    padded = np.resize(np.asarray(rows), math.ceil(len(rows) / step) * step).tolist()
    tensors = {name: column.read(axes[name], padded) for name, column in part.columns.items()}
    labels = part.labels.read(0, rows).double().numpy() if part.labels else None
    for start in range(0, len(rows), step):
        own = {
            name: tensor if (axis := axes[name]) is None else tensor.narrow(axis, start, step)
            for name, tensor in tensors.items()
        }
        real = min(step, len(rows) - start)
        yield RowBatch(
            part.sample, own, size, real, None if labels is None else labels[start : start + real]
        )


def open_dataset(task: Task, samples: Sequence[Sample]) -> Dataset:
    """The request's `dataset`, or else its samples' rows. Only in a fork."""
    parts = []
    for index, path in enumerate(task.dataset or task.samples):
        arrays = columns_of(task, path)
        if task.dataset:
            try:
                parts.append(_fit(arrays, samples[0], task.config.quality.labels))
            except InputError as error:
                message = f"Dataset file {index + 1} {error.message}"
                raise InputError(error.code, message, error.hint) from None
        else:
            sample = samples[index]
            own = {
                plan.name: arrays[plan.stored.key]
                for plan in sample.tensors
                if plan.stored
                and plan.stored.path == path
                and plan.shape == arrays[plan.stored.key].shape
            }
            parts.append(Part(index, own, None, range(sample.own_batch_size or 1)))
    return Dataset(parts)


def columns_of(task: Task, path: Path) -> dict[str, Column]:
    columns = {}
    if inspect_sample(path, task.limits) == "safetensors":
        from safetensors import safe_open

        with safe_open(path, framework="pt") as file:
            for key in file.keys():  # noqa: SIM118
                tensor = file.get_tensor(key)
                columns[key] = Column(path, key, tuple(tensor.shape), tensor.dtype)
        return columns
    folder = task.new_folder()
    with zipfile.ZipFile(path) as archive:
        for index, member in enumerate(archive.namelist()):
            target = folder / f"{index}.npy"
            with archive.open(member) as source, target.open("wb") as copy:
                shutil.copyfileobj(source, copy)
            array = np.load(target, mmap_mode="r")
            dtype = torch.from_numpy(np.empty(0, array.dtype.newbyteorder("="))).dtype
            columns[member.removesuffix(".npy")] = Column(target, None, array.shape, dtype)
    return columns


def _fit(arrays: dict[str, Column], sample: Sample, labels_key: str | None) -> Part:
    """Bind a file's arrays to the sample's tensors: by name, or else in the file's order."""
    if labels_key is not None and labels_key not in arrays:
        raise _mismatch(
            f"has no array {quoted(labels_key)}, only {listed(arrays)}.",
            "Correct `quality.labels`.",
        )
    plans = {".".join(a): p for a, p in sample.leaves.items() if isinstance(p, TensorPlan)}
    inputs = {key: column for key, column in arrays.items() if key != labels_key}
    columns = {
        plan.name: inputs[key]
        for name, plan in plans.items()
        for key in (name.rpartition(".")[2], plan.name, name)
        if key in inputs
    }
    batched = [plan for plan in plans.values() if plan.batch_axis is not None]
    needed = batched or list(plans.values())
    others = [column for key, column in inputs.items() if key.lower() not in _LABEL_NAMES]
    is_ordered = len(others) == 1 or all(column.key is None for column in others)
    if not columns and len(others) == len(needed) and is_ordered:
        columns = {plan.name: column for plan, column in zip(needed, others, strict=True)}
    if missing := [plan.name for plan in needed if plan.name not in columns]:
        raise _mismatch(
            f"has no array for {listed(missing)}, only {listed(arrays)}.",
            "Name each array after the model's input.",
        )
    for plan in plans.values():
        if plan.name in columns:
            _check_column(plan, columns[plan.name])
    counts = {columns[plan.name].shape[plan.batch_axis or 0] for plan in batched} or {1}
    labels = arrays[labels_key] if labels_key is not None else None
    counts |= {labels.shape[0] if labels.shape else 0} if labels else set()
    if len(counts) > 1 or 0 in counts:
        raise _mismatch(
            f"has arrays of {' and '.join(map(str, sorted(counts)))} rows.",
            "Give every array the same rows, and at least one.",
        )
    return Part(sample.id, columns, labels, range(counts.pop()))


def _check_column(plan: TensorPlan, column: Column) -> None:
    name = quoted(plan.name)
    if len(column.shape) != len(plan.shape):
        raise _mismatch(
            f"gives {name} the shape {shape_text(column.shape)}, but the model takes "
            f"one like {shape_text(plan.shape)}.",
            "Stack the rows along the batch axis.",
        )
    if column.dtype.is_floating_point and not plan.dtype.is_floating_point:
        raise _mismatch(
            f"holds {name} as {dtype_name(column.dtype)}.", f"Save it as {dtype_name(plan.dtype)}."
        )


def _mismatch(problem: str, hint: str) -> InputError:
    return InputError("invalid_dataset", problem, hint)
