"""The interface of a fix, and the recipe that a runner and its fixes make."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

import torch

from batchgauge.config.runners import RUNNERS, Format, Precision, Runner, plain_runner, runner_for
from batchgauge.errors import ModelError
from batchgauge_profiling.formats.base import LoadedModel
from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.system.devices import Abilities

NOT_FLOAT32 = "The model does not compute in float32."
NEEDS_GPU = "It needs a GPU."
NOT_APPLICABLE = "not_applicable"

Feeds = dict[str, torch.Tensor]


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
    """A switch that the runtime reads with `Recipe.has`, such as `autocast` or `tf32`."""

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

    def code(self) -> str | None:
        """Lines that apply it to `model` and the tuple `inputs`. None if no lines can."""
        return ""


@dataclass(frozen=True)
class RuntimeFix(Fix):
    """Run the model on another runtime."""

    runtime: ClassVar[str]
    is_slow: ClassVar[bool] = False
    """Whether it compiles. It is then tried last, and once, on top of the edits that won."""

    @property
    def runs_formats(self) -> set[Format]:
        return {runner.format for runner in RUNNERS.values() if runner.runtime == self.runtime}

    def apply(self, recipe: "Recipe") -> "Recipe":
        runner = runner_for(self.runtime, recipe.runner.device)
        kept = (fix for fix in recipe.fixes if fix.sets != "autocast" or runner.autocast)
        return Recipe(runner, (*kept, self) if self.sets else tuple(kept))


@dataclass(frozen=True)
class RewriteContext:
    abilities: Abilities
    calibration: Callable[[], Iterator[Feeds]]
    """Gives the calibration rows, or else the sample, by the names of the file's inputs."""


@dataclass(frozen=True)
class FileFix(Fix, ABC):
    """Rewrites a finished file into another of its format. It is tried on the best such file."""

    @abstractmethod
    def rewrite(self, source: Path, target: Path, context: RewriteContext) -> None:
        """Raises `not_applicable` if the file has nothing to rewrite."""

    def sensitive_layers(self, source: Path, context: RewriteContext) -> dict[str, str]:
        """The layers that `keeping` takes, the most sensitive first, and their names for users."""
        return {}

    def keeping(self, layers: tuple[str, ...]) -> Self:
        """The same fix, leaving these layers as they are."""
        return self


def not_applicable(reason: str) -> ModelError:
    return ModelError(NOT_APPLICABLE, reason)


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
        return self.has("autocast")

    @property
    def tf32(self) -> bool:
        return self.has("tf32")

    @property
    def lossy(self) -> bool:
        return any(fix.lossy for fix in self.fixes)

    def has(self, switch: str) -> bool:
        return any(fix.sets == switch for fix in self.fixes)

    @property
    def file_recipe(self) -> "Recipe":
        """The part that decides which file is run. Recipes that share it share the file."""
        runner = plain_runner(self.runner.format, self.runner.device)
        return Recipe(
            runner, tuple(fix for fix in self.fixes if fix.edits_file or isinstance(fix, FileFix))
        )
