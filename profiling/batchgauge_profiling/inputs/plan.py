"""A sample as plain data: which tensors to make, and where they go in the call."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from torch.utils import _pytree as pytree

Address = tuple[str, ...]
"""An argument's name, then the keys and indices that lead to one leaf of it."""


@dataclass(frozen=True)
class Stored:
    path: Path
    key: str
    format: Literal["npz", "safetensors"]


@dataclass(frozen=True)
class TensorPlan:
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    batch_axis: int | None = None
    named_axes: Mapping[int, str] = field(default_factory=dict)
    """The other axes that vary, for a converted model."""
    fill: Literal["normal", "uniform", "constant", "positions", "stored"] = "normal"
    low: float = 0
    high: float = 1
    constant: Any = 1
    stored: Stored | None = None
    seed: int = 0

    def shape_at(self, batch_size: int | None) -> tuple[int, ...]:
        if batch_size is None or self.batch_axis is None:
            return self.shape
        return (*self.shape[: self.batch_axis], batch_size, *self.shape[self.batch_axis + 1 :])

    @property
    def dynamic_axes(self) -> dict[int, str]:
        batch = {} if self.batch_axis is None else {self.batch_axis: "batch"}
        return {**self.named_axes, **batch}


@dataclass(frozen=True)
class Sample:
    """A call's arguments, with a `TensorPlan` in place of each tensor."""

    id: int
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    leaves: dict[Address, Any]
    """The same plans and literals, before they were fitted to a signature."""

    @property
    def tensors(self) -> list[TensorPlan]:
        leaves = pytree.tree_leaves((self.args, self.kwargs))
        return [leaf for leaf in leaves if isinstance(leaf, TensorPlan)]

    @property
    def own_batch_size(self) -> int | None:
        """As supplied. None without batching."""
        batched = (t.shape[t.batch_axis] for t in self.tensors if t.batch_axis is not None)
        return next(batched, None)

    @property
    def batch_axis(self) -> int:
        return next((t.batch_axis for t in self.tensors if t.batch_axis is not None), 0)

    def bytes_at(self, batch_size: int | None) -> int:
        return sum(math.prod(t.shape_at(batch_size)) * t.dtype.itemsize for t in self.tensors)


def leaves_of(tree: Any, address: Address = ()) -> dict[Address, Any]:
    if isinstance(tree, Mapping) and (tree or not address):
        items = list(tree.items())
    elif isinstance(tree, list | tuple) and tree:
        items = list(enumerate(tree))
    else:
        return {address: tree}
    return {
        inner: leaf
        for key, item in items
        for inner, leaf in leaves_of(item, (*address, str(key))).items()
    }


def shape_text(shape: tuple[int, ...] | torch.Size) -> str:
    return "x".join(map(str, shape)) or "a scalar"
