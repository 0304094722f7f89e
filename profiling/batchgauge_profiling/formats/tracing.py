"""Trace a loaded model into one with tensors in and tensors out, as every exporter needs."""

from typing import Any

import torch

from batchgauge_profiling.formats.base import LoadedModel
from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.outputs.arrays import flatten


class _Flat(torch.nn.Module):
    def __init__(self, model: LoadedModel, sample: Sample) -> None:
        super().__init__()
        self.model = model.module
        self._loaded, self._sample = model, sample

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = Batch(self._sample, tensors).run(self._loaded.entry)
        return tuple(torch.as_tensor(leaf) for leaf in flatten(outputs).values())


def trace_flat(model: LoadedModel, batch: Batch) -> Any:
    """Tracing a call to a scripted method keeps that method's control flow."""
    wrapper = _Flat(model, batch.sample)
    wrapper.training = False
    tensors = tuple(tensor.clone() for tensor in batch.tensors)
    return torch.jit.trace(wrapper, tensors, check_trace=False, strict=False)
