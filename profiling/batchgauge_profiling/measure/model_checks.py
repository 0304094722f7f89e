"""Detect models that a plain timing loop would measure wrongly."""

from collections.abc import Callable

import torch

from batchgauge_profiling.failures import is_out_of_memory
from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.outputs.arrays import Arrays, identical


def changed_inputs(used: Batch, pristine: Batch) -> list[str]:
    """The names of the inputs that a call changed in place."""
    return [
        plan.name
        for plan, after, before in zip(
            used.sample.tensors, used.tensors, pristine.tensors, strict=True
        )
        if after.shape != before.shape or not torch.equal(_bits(after.cpu()), _bits(before))
    ]


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    # A tensor of one value counts as contiguous with any stride, which a view as bytes refuses.
    return tensor.clone(memory_format=torch.contiguous_format).reshape(-1).view(torch.uint8)


def ignores_last_rows(run: Callable[[Batch], Arrays], batch: Batch, batch_size: int) -> bool:
    """Whether the same rows move the outputs when they come first, and don't when they come last.

    A model that reduces over the batch treats both ends alike, even where (as with a maximum)
    most rows leave no trace.
    """
    axes = [plan.batch_axis for plan in batch.sample.tensors]
    rows = max(1, batch_size // 8)

    def along_batch(source: Batch, change: Callable[[torch.Tensor, int], torch.Tensor]) -> Batch:
        pairs = zip(source.tensors, axes, strict=True)
        return Batch(source.sample, [t if axis is None else change(t, axis) for t, axis in pairs])

    def disturb(tensor: torch.Tensor, axis: int) -> torch.Tensor:
        result = tensor.clone()
        head = result.narrow(axis, 0, rows)
        # Only values within the input's own range are surely valid, and on a GPU one bad index
        # spoils the process.
        if tensor.numel():
            low, high = tensor.min(), tensor.max()
            mirrored = tensor.is_floating_point()
            head.copy_(low + high - head if mirrored else torch.where(head == high, low, high))
        return result

    def differ(first: Batch, second: Batch) -> bool:
        outputs = []
        for each in (first, second):
            torch.manual_seed(0)
            outputs.append(run(each.map(torch.clone)))
        return not identical(*outputs)

    disturbed = along_batch(batch, disturb)
    try:
        if differ(along_batch(batch, torch.Tensor.flip), along_batch(disturbed, torch.Tensor.flip)):
            return False
        return differ(batch, disturbed)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return False  # It refused the odd values, so it read them.
