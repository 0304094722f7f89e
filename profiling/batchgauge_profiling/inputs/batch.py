"""Make a sample's tensors at one batch size. The same plan always gives the same values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from batchgauge_profiling.inputs.files import read_tensor
from batchgauge_profiling.inputs.plan import Sample, TensorPlan


@dataclass(frozen=True)
class Batch:
    sample: Sample
    tensors: Sequence[torch.Tensor]
    """In the order of `sample.tensors`."""

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        tensors = iter(self.tensors)
        template = (self.sample.args, self.sample.kwargs)
        args, kwargs = pytree.tree_map_only(TensorPlan, lambda _: next(tensors), template)
        return args, kwargs

    def map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Batch":
        return Batch(self.sample, [change(tensor) for tensor in self.tensors])

    def to(self, device: torch.device) -> "Batch":
        return self.map(lambda tensor: tensor.to(device))

    def cast(self, dtype: torch.dtype | None) -> "Batch":
        if dtype is None:
            return self
        return self.map(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)

    def run(self, entry: Callable[..., Any]) -> Any:
        args, kwargs = self.arguments()
        return entry(*args, **kwargs)


def make_batch(sample: Sample, batch_size: int | None) -> Batch:
    """On the CPU, so that every device gets the same values."""
    return Batch(sample, [make_tensor(plan, batch_size) for plan in sample.tensors])


def make_tensor(plan: TensorPlan, batch_size: int | None) -> torch.Tensor:
    shape = plan.shape_at(batch_size)
    if plan.stored is not None:
        tensor = read_tensor(plan.stored).reshape(plan.shape).to(plan.dtype)
        if plan.batch_axis is None:
            return tensor
        rows = torch.arange(shape[plan.batch_axis]) % plan.shape[plan.batch_axis]
        # Repeats lie side by side, so that rows which were sorted stay so.
        return tensor.index_select(plan.batch_axis, rows.sort().values)
    if plan.fill == "constant":
        return torch.empty(shape, dtype=plan.dtype).copy_(
            torch.tensor(plan.constant, dtype=plan.dtype)
        )
    if plan.fill == "positions":
        return torch.empty(shape, dtype=plan.dtype).copy_(torch.arange(shape[-1]) % int(plan.high))
    generator = torch.Generator().manual_seed(plan.seed)
    if plan.fill == "normal":
        return torch.randn(shape, generator=generator).to(plan.dtype)
    if plan.dtype.is_floating_point:
        unit = torch.rand(shape, generator=generator, dtype=torch.float64)
        return unit.mul_(plan.high - plan.low).add_(plan.low).to(plan.dtype)
    values = torch.randint(int(plan.low), int(plan.high), shape, generator=generator)
    return values.to(plan.dtype)
