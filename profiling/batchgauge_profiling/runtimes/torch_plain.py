"""torch itself, running a TorchScript file or an exported program as loaded."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from batchgauge.config.schema import Config
from batchgauge_profiling.formats import load_model
from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.runtimes.base import Call, Runtime, Variant
from batchgauge_profiling.system.devices import Device


class TorchRuntime(Runtime):
    def __init__(self, variant: Variant, device: Device, config: Config) -> None:
        super().__init__(variant, device, config)
        self._model = load_model(variant.file, device.torch_device)
        if variant.recipe.autocast:
            self._model.allow_autocast()
        self.entry: Callable[..., Any] = self._model.entry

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
