"""The interface of a model format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch

from batchgauge.config.runners import Format
from batchgauge.config.schema import ExportOptions
from batchgauge.errors import InputError
from batchgauge_profiling.formats.placement import Placement, Retargeting
from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.inputs.declared.interface import Interface
from batchgauge_profiling.weights import Weights, describe_weights

State = Mapping[str, tuple[int, str]]
"""For each attribute that a call could change, its size and a fingerprint."""


@dataclass(frozen=True)
class ModelFile:
    path: Path
    format: Format
    method: str = "forward"
    placement: Placement = field(default_factory=Placement)
    flat: bool = False
    """Whether it takes a sample's tensors in a row, with the other arguments built in."""
    axis_names: tuple[str, ...] = ()
    """What the first axes of every input are called, where they are free."""


@dataclass
class LoadedModel(ABC):
    """A model on its device, ready for inference."""

    file: ModelFile
    module: Any
    retargeting: Retargeting = field(default_factory=Retargeting)
    was_training: bool = False

    @property
    def entry(self) -> Callable[..., Any]:
        """What a user would call."""
        method = self.file.method
        entry: Callable[..., Any] = (
            self.module if method == "forward" else getattr(self.module, method)
        )
        return entry

    @property
    def frozen(self) -> bool:
        """Whether its weights are constants in its code."""
        return False

    @property
    def needs_saving(self) -> bool:
        """Whether `load_code` would give another model from its file than this one."""
        return bool(self.retargeting.changes) or self.was_training

    @abstractmethod
    def interface(self) -> Interface: ...

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def cast(self, dtype: torch.dtype, batch: Batch) -> Self:
        """The model, computing in `dtype`. The batch has that dtype already."""

    @abstractmethod
    def as_traced(self, batch: Batch) -> Any:
        """A TorchScript module that takes the batch's tensors in a row."""

    def arguments(self, batch: Batch) -> tuple[Sequence[Any], Mapping[str, Any]]:
        return (batch.tensors, {}) if self.file.flat else batch.arguments()

    def weights(self) -> Weights:
        return describe_weights(self.module)

    def commit_edits(self, batch: Batch) -> None:
        """Make changes to `module` show in the files that are written from this model."""
        return

    def frozen_copy(self) -> Self:
        """With its weights folded into its code, where the format can do that."""
        return self

    def fuse_attention(self) -> Self | None:
        """The model with its hand-written attention fused, or None if it has none."""
        return None

    def allow_autocast(self) -> None:
        return

    def forget_shapes(self) -> None:
        """Drop what was specialised for the shapes that it has seen."""
        return


Writer = Callable[[LoadedModel, Batch, ExportOptions, Path], bool]
"""Converts a model, and returns whether the file is `flat`."""


@dataclass(frozen=True)
class ModelFormat:
    suffix: str
    write: Writer
    load: Callable[[ModelFile, torch.device], LoadedModel]
    load_code: str = ""
    """Lines that load the file at `path` onto `device`, as `model`."""
    second_ways: Mapping[Format, Writer] = field(default_factory=dict)
    """By the source's format, what to try when `write` fails or fixes an axis."""
    has_side_files: bool = False
    """Whether its weights may lie in other files of its folder."""
    runs_in_libtorch: bool = False
    """Whether torch's C++ library runs it, with no Python."""


def unknown_method(wanted: str, methods: list[str]) -> InputError:
    if not methods:
        return InputError(
            "unknown_method",
            "The model has no method to call.",
            "Give it a forward(), or mark one with @torch.jit.export, and export it again.",
        )
    return InputError(
        "unknown_method",
        f"The model has no method {wanted!r}. It has: {', '.join(methods)}.",
        f"Choose one in the config, as in `method: {methods[0]}`.",
    )
