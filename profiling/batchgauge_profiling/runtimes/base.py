"""What every runner offers, and how a way of running a model is described."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from batchgauge.config.runners import Precision, Runner
from batchgauge.config.schema import Config
from batchgauge.report import Notice
from batchgauge_profiling.formats.base import ModelFile
from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.measure.timing import Call
from batchgauge_profiling.system.devices import Device, tf32_matmuls


@dataclass(frozen=True)
class Recipe:
    """How to run an upload."""

    runner: Runner
    dtype: Precision | None = None
    autocast: bool = False
    freeze: bool = False
    channels_last: bool = False
    tf32: bool = False

    @classmethod
    def of(cls, runner: Runner, config: Config) -> "Recipe":
        return cls(runner, config.dtype, config.autocast)

    @property
    def torch_dtype(self) -> torch.dtype | None:
        return getattr(torch, self.dtype) if self.dtype else None


@dataclass(frozen=True)
class Variant:
    """A recipe, and the file that was made for it, or the upload's own."""

    recipe: Recipe
    file: ModelFile
    flat: bool = False
    """Whether it takes the sample's tensors in a row, with the literals built in."""
    conversion_time_ms: float | None = None
    """None for a file that came in the upload."""


class Session(ABC):
    """A variant, loaded."""

    stream: torch.cuda.Stream | None = None
    """Where its GPU work is queued, if not on torch's current stream."""

    def __init__(self, variant: Variant, device: Device, config: Config) -> None:
        self.variant, self.device, self.config = variant, device, config
        self.copies_are_timed = config.timing == "end_to_end"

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
                # A CUDA graph would keep pointers into the cache of cast weights.
                cache = recipe.runner.engine != "cuda_graph"
                dtype = self.device.autocast_dtype
                stack.enter_context(
                    torch.autocast(recipe.runner.device, dtype, cache_enabled=cache)
                )
            yield
