"""The interface of a runtime."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import torch

from batchgauge.config.runners import Runner
from batchgauge.config.schema import Config
from batchgauge.report import Notice
from batchgauge_profiling.fixes.base import Recipe
from batchgauge_profiling.formats import FORMATS
from batchgauge_profiling.formats.base import ModelFile
from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.system.devices import Device, tf32_matmuls

Call = Callable[[], object]
PYTORCH, ONNX_RUNTIME, PYTHON = "pytorch", "onnxruntime", "python"
"""Triton's back ends."""


@dataclass(frozen=True)
class Variant:
    """A recipe, and the file that was made for it, or the upload's own."""

    recipe: Recipe
    file: ModelFile
    conversion_time_ms: float | None = None
    """None for a file that came in the upload."""
    notices: tuple[Notice, ...] = ()
    """What the conversion could not keep."""


class Runtime(ABC):
    """An engine that runs models. An instance is one variant, loaded."""

    keeps_memory: ClassVar[bool] = False
    """Whether its allocator never gives memory back, so that each sample needs a new process."""
    builds: ClassVar[bool] = False
    """Whether it runs a file of its own, which `build` makes."""
    compiles_on_first_call: ClassVar[bool] = False
    binds_one_shape: ClassVar[bool] = False
    """Whether each new shape needs a `reset`, and then holds memory of its own."""
    caches_casts: ClassVar[bool] = True
    """Whether autocast may keep its copies of the weights between calls."""
    stream: torch.cuda.Stream | None = None
    """Where its GPU work is queued, if not on torch's current stream."""

    def __init__(self, variant: Variant, device: Device, config: Config) -> None:
        self.variant, self.device, self.config = variant, device, config
        self.copies_are_timed = config.timing == "end_to_end"

    @classmethod
    def check_installed(cls, runner: Runner) -> None:
        """Raise `missing_library` if the worker can't run it. Called before any conversion."""
        return

    @classmethod
    def build(cls, file: ModelFile, batch: Batch, device: Device, target: Path) -> ModelFile:
        """Compile the recipe's file into one of the runtime's own. Called only if it `builds`."""
        return file

    @classmethod
    def build_code(cls, recipe: Recipe, sample: Sample) -> str:
        """Lines that turn `model` and the tuple `inputs` into a file at `path`, if it needs one."""
        return ""

    @classmethod
    def open_code(cls, recipe: Recipe) -> str:
        """Lines that open the file at `path` for `code`."""
        return FORMATS[recipe.runner.format].load_code

    @classmethod
    def code(cls, recipe: Recipe) -> str:
        """Lines that call the model on the tuple `inputs`, and leave the `outputs`."""
        return "with torch.inference_mode():\n    outputs = model(*inputs)"

    @classmethod
    def serve_code(cls, recipe: Recipe) -> str:
        """Lines that a Python server runs once, after `open_code`, to take calls of any shape.

        They may replace `model`, or `call`, which takes a list of tensors through `model` to
        another. `sizes` holds the batch sizes that were measured, and is None without batching.
        """
        return ""

    @classmethod
    def triton_backend(cls, recipe: Recipe) -> str:
        """The one that runs the recipe as it was measured, if it can pass the model's arguments."""
        return PYTHON

    @classmethod
    def triton_accelerators(cls, recipe: Recipe) -> dict[str, dict[str, object]]:
        """The GPU accelerators of Triton's config, in order, each with its parameters."""
        return {}

    @classmethod
    def file_as_run(
        cls, variant: Variant, sample: Sample, device: Device, config: Config, folder: Path
    ) -> Path:
        """The variant's file, or a copy in `folder` with the changes that loading makes."""
        return variant.file.path

    def feeds(self, batch: Batch) -> dict[str, torch.Tensor]:
        """The batch's tensors, by the names that the file gives its inputs."""
        return dict(zip((plan.name for plan in batch.sample.tensors), batch.tensors, strict=True))

    @abstractmethod
    def bind(self, batch: Batch) -> Call:
        """The call to time. The batch is on the device, unless `copies_are_timed`."""

    @abstractmethod
    def bind_queued(self, batch: Batch) -> Call:
        """A call that queues the GPU's work and does not wait. The batch is on the device."""

    def reset(self) -> None:
        """Drop what was built or tuned for the last shape."""
        return

    def peak_memory(self, call: Call) -> int | None:
        return self.device.peak_memory(call, own_allocator=False)

    def outputs(self, call: Call) -> object:
        return call()

    def notices(self) -> list[Notice]:
        """What the calls so far have shown."""
        return []

    def graph_counts(self) -> tuple[int, int] | None:
        """The graphs that were compiled, and the breaks between them."""
        return None

    @contextlib.contextmanager
    def settings(self) -> Iterator[None]:
        recipe = self.variant.recipe
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode())
            if recipe.tf32:
                stack.enter_context(tf32_matmuls())
            if recipe.autocast:
                dtype, cache = self.device.autocast_dtype, self.caches_casts
                stack.enter_context(
                    torch.autocast(recipe.runner.device, dtype, cache_enabled=cache)
                )
            yield
