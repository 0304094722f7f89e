"""The interface of a fix, and the recipe that a runner and its fixes make."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch

from batchgauge.config.runners import Format, Precision, Runner, plain_runner, runner_for
from batchgauge_profiling.formats.base import LoadedModel
from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.system.devices import Abilities

NOT_FLOAT32 = "The model does not compute in float32."
NEEDS_GPU = "It needs a GPU."


@dataclass(frozen=True)
class Situation:
    """What is known of the upload and the device, for deciding whether a fix is worth trying."""

    recipe: "Recipe"
    """How the upload runs without any fix."""
    abilities: Abilities
    weight_dtypes: tuple[str, ...] = ("float32",)
    frozen: bool = False
    rules: frozenset[str] = frozenset()
    """Of the audit's findings."""

    @property
    def on_gpu(self) -> bool:
        return self.recipe.runner.device == "cuda"

    @property
    def is_float32(self) -> bool:
        own = "float32" in self.weight_dtypes and self.recipe.dtype is None
        return (own or self.recipe.dtype == "float32") and not self.recipe.autocast


@dataclass(frozen=True)
class Fix:
    """One change to how a model is stored or run. Fixes that are equal make the same file."""

    name: ClassVar[str]
    title: ClassVar[str]
    formats: ClassVar[tuple[Format, ...] | None] = None
    """Those of the runners on which it has an effect. None for all."""
    edits_file: ClassVar[bool] = False
    """Whether `edit` changes the model, so that a new file is written."""
    lossy: ClassVar[bool] = False
    """Whether it computes with fewer bits."""
    sets: ClassVar[str | None] = None
    """`autocast` or `tf32`: a switch that each runtime turns on in its own way."""

    def skip_reason(self, situation: Situation) -> str | None:
        return None

    def fits(self, recipe: "Recipe") -> bool:
        """Whether it can be added to a recipe that has other fixes."""
        return self.formats is None or recipe.runner.format in self.formats

    def apply(self, recipe: "Recipe") -> "Recipe":
        return replace(recipe, fixes=(*recipe.fixes, self))

    def edit(self, model: LoadedModel, batch: Batch) -> LoadedModel:
        return model

    def precision(self) -> Precision | None:
        """The dtype that it gives the model's weights and inputs."""
        return None

    def code(self) -> str:
        """Lines that apply it to the eager `model`, given the tuple `inputs`."""
        return ""


@dataclass(frozen=True)
class RuntimeFix(Fix):
    """Run the model on another runtime."""

    runtime: ClassVar[str]

    def apply(self, recipe: "Recipe") -> "Recipe":
        runner = runner_for(self.runtime, recipe.runner.device)
        kept = (fix for fix in recipe.fixes if fix.sets != "autocast" or runner.autocast)
        return Recipe(runner, tuple(kept))


@dataclass(frozen=True)
class Recipe:
    """How to run an upload."""

    runner: Runner
    fixes: tuple[Fix, ...] = ()

    @property
    def dtype(self) -> Precision | None:
        return next(filter(None, (fix.precision() for fix in reversed(self.fixes))), None)

    @property
    def torch_dtype(self) -> torch.dtype | None:
        return getattr(torch, self.dtype) if self.dtype else None

    @property
    def autocast(self) -> bool:
        return any(fix.sets == "autocast" for fix in self.fixes)

    @property
    def tf32(self) -> bool:
        return any(fix.sets == "tf32" for fix in self.fixes)

    @property
    def file_recipe(self) -> "Recipe":
        """The part that decides which file is run. Recipes that share it share the file."""
        runner = plain_runner(self.runner.format, self.runner.device)
        return Recipe(runner, tuple(fix for fix in self.fixes if fix.edits_file))
