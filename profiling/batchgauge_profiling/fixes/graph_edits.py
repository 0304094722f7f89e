"""Rewrite a torch graph where the audit found a cause."""

from dataclasses import dataclass

import torch

from batchgauge_profiling.fixes.base import Fix, Situation, not_applicable
from batchgauge_profiling.formats.base import LoadedModel
from batchgauge_profiling.inputs.batch import Batch


@dataclass(frozen=True)
class FusedAttention(Fix):
    name = "fused-attention"
    title = "Use scaled_dot_product_attention"
    formats = ("torchscript", "torch-exportedprogram")
    edits_file = True

    def skip_reason(self, situation: Situation) -> str | None:
        found = "unfused-attention" in situation.rules
        return None if found else "The audit found no hand-written attention."

    def edit(self, model: LoadedModel, batch: Batch) -> LoadedModel:
        if (fused := model.fuse_attention()) is None:
            raise not_applicable("Its attention has a form that can't be rewritten: edit its code.")
        return fused

    def code(self) -> None:
        return None


@dataclass(frozen=True)
class ZeroSubnormals(Fix):
    name = "zero-subnormals"
    title = "Set subnormal weights to zero"
    formats = ("torchscript", "torch-exportedprogram")
    edits_file = True

    def skip_reason(self, situation: Situation) -> str | None:
        if "subnormal-weights" not in situation.rules:
            return "The audit found no subnormal weight."
        return "A frozen model's weights are constants." if situation.frozen else None

    def edit(self, model: LoadedModel, batch: Batch) -> LoadedModel:
        for weight in (*model.module.parameters(), *model.module.buffers()):
            if weight.is_floating_point() and weight.dtype != torch.float16:
                weight.data[weight.abs() < torch.finfo(weight.dtype).tiny] = 0
        return model

    def code(self) -> str:
        return (
            "for weight in (*model.parameters(), *model.buffers()):\n"
            "    if weight.is_floating_point() and weight.dtype != torch.float16:\n"
            "        weight.data[weight.abs() < torch.finfo(weight.dtype).tiny] = 0"
        )
