"""Freeze a TorchScript model."""

from dataclasses import dataclass

from batchgauge_profiling.fixes.base import (
    Fix,
    Situation,
)
from batchgauge_profiling.formats.base import LoadedModel
from batchgauge_profiling.inputs.batch import Batch


@dataclass(frozen=True)
class Freeze(Fix):
    name = "freeze"
    title = "Freeze the model and fold its constants"
    formats = ("torchscript",)  # The exporters to other formats freeze by themselves.
    edits_file = True

    def skip_reason(self, situation: Situation) -> str | None:
        if not self.fits(situation.recipe):
            return "It applies to TorchScript only."
        return "The model is already frozen." if situation.frozen else None

    def edit(self, model: LoadedModel, batch: Batch) -> LoadedModel:
        return model.frozen_copy()

    def code(self) -> str:
        return "model = torch.jit.freeze(torch.jit.trace(model.eval(), inputs))"
