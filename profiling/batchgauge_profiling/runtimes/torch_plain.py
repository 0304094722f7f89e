"""torch itself, running a TorchScript file or an exported program as loaded."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from batchgauge.config.schema import Config
from batchgauge_profiling.fixes.base import Recipe
from batchgauge_profiling.formats import FORMATS, load_model
from batchgauge_profiling.inputs.batch import Batch, make_batch
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.runtimes.base import PYTHON, PYTORCH, Call, Runtime, Variant
from batchgauge_profiling.system.devices import Device


class TorchRuntime(Runtime):
    def __init__(self, variant: Variant, device: Device, config: Config) -> None:
        super().__init__(variant, device, config)
        self._model = load_model(variant.file, device.torch_device)
        if variant.recipe.autocast:
            self._model.allow_autocast()
        self.entry: Callable[..., Any] = self._model.entry

    @classmethod
    def triton_backend(cls, recipe: Recipe) -> str:
        is_plain = recipe.runner.plain and not recipe.autocast and not recipe.tf32
        return PYTORCH if is_plain and FORMATS[recipe.runner.format].runs_in_libtorch else PYTHON

    @classmethod
    def file_as_run(
        cls, variant: Variant, sample: Sample, device: Device, config: Config, folder: Path
    ) -> Path:
        if cls.builds:
            return variant.file.path
        model, format = load_model(variant.file, device.torch_device), FORMATS[variant.file.format]
        if not model.needs_saving:
            return variant.file.path
        if variant.recipe.autocast:
            model.allow_autocast()
        path = folder / f"model{format.suffix}"
        format.write(model, make_batch(sample, None), config.export, path)
        return path

    def bind(self, batch: Batch) -> Call:
        if self.copies_are_timed and self.device.torch_device.type != "cpu":
            return lambda: to_host(self._bind(batch.to(self.device.torch_device))())
        return self._bind(batch)

    def bind_queued(self, batch: Batch) -> Call:
        return self._bind(batch)

    def reset(self) -> None:
        self._model.forget_shapes()

    def _bind(self, batch: Batch) -> Call:
        args, kwargs = (batch.tensors, {}) if self.variant.file.flat else batch.arguments()
        return partial(self.entry, *args, **kwargs)


def to_host(outputs: object) -> object:
    return pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, outputs)


RUNTIME = TorchRuntime
