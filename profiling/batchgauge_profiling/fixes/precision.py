"""Compute in another floating-point type."""

from dataclasses import dataclass

import torch

from batchgauge.config.runners import Precision
from batchgauge_profiling.fixes.base import NOT_FLOAT32, Fix, Recipe, Situation
from batchgauge_profiling.formats.base import LoadedModel
from batchgauge_profiling.inputs.batch import Batch


@dataclass(frozen=True)
class Cast(Fix):
    """The config's `dtype`."""

    dtype: Precision
    name = "cast"
    title = "Compute in another dtype"
    edits_file = True

    def fits(self, recipe: Recipe) -> bool:
        return super().fits(recipe) and self.dtype in recipe.runner.dtypes

    def edit(self, model: LoadedModel, batch: Batch) -> LoadedModel:
        return model.cast(getattr(torch, self.dtype), batch)

    def precision(self) -> Precision:
        return self.dtype

    def code(self) -> str:
        dtype = f"torch.{self.dtype}"
        return (
            f"model = model.to({dtype})\n"
            f"inputs = tuple(x.to({dtype}) if x.is_floating_point() else x for x in inputs)"
        )


@dataclass(frozen=True)
class HalfPrecision(Cast):
    name = "half-precision"
    title = "Compute in half precision"
    formats = ("torchscript", "torch-exportedprogram")
    lossy = True

    def skip_reason(self, situation: Situation) -> str | None:
        if situation.abilities.half is None:
            return "This device has no native 16-bit arithmetic."
        return None if situation.is_float32 else NOT_FLOAT32

    def fits(self, recipe: Recipe) -> bool:
        return super().fits(recipe) and not recipe.lossy


@dataclass(frozen=True)
class Bfloat16(HalfPrecision):
    """On a GPU, for a model whose values overflow float16."""

    dtype: Precision = "bfloat16"
    name = "bfloat16"
    title = "Compute in bfloat16"

    def skip_reason(self, situation: Situation) -> str | None:
        if not situation.abilities.tf32:
            return "It needs an Ampere or newer GPU. On a CPU, half precision is bfloat16."
        return super().skip_reason(situation)


@dataclass(frozen=True)
class Autocast(Fix):
    """The config's `autocast`."""

    name = "autocast"
    title = "Run under torch.autocast"
    lossy = True
    sets = "autocast"


@dataclass(frozen=True)
class Tf32(Fix):
    name = "tf32"
    title = "Allow TF32 in matrix products"
    lossy = True
    sets = "tf32"

    def skip_reason(self, situation: Situation) -> str | None:
        if not situation.abilities.tf32:
            return "It needs an Ampere or newer GPU."
        return None if situation.is_float32 else NOT_FLOAT32

    def fits(self, recipe: Recipe) -> bool:
        return recipe.dtype in (None, "float32")

    def code(self) -> str:
        return 'torch.set_float32_matmul_precision("high")'
