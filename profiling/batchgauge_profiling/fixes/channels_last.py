"""Store convolution weights channels-last."""

from dataclasses import dataclass

import torch

from batchgauge_profiling.fixes.base import (
    Fix,
    Situation,
)
from batchgauge_profiling.formats.base import LoadedModel
from batchgauge_profiling.inputs.batch import Batch


@dataclass(frozen=True)
class ChannelsLast(Fix):
    name = "channels-last"
    title = "Store convolution weights channels-last"
    formats = ("torchscript", "torch-exportedprogram")  # ONNX Runtime picks its own layouts.
    edits_file = True

    def skip_reason(self, situation: Situation) -> str | None:
        if "channels-last" not in situation.rules:
            return "The audit found no convolution that it would help."
        return "A frozen model's weights are constants." if situation.frozen else None

    def edit(self, model: LoadedModel, batch: Batch) -> LoadedModel:
        for weight in model.module.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
        return model

    def code(self) -> str:
        return "model = model.to(memory_format=torch.channels_last)"
