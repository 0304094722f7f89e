"""The runners that torch itself provides: as loaded, compiled, or replayed as a CUDA graph."""

import shutil
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from batchgauge.config.schema import Config
from batchgauge.errors import ModelError
from batchgauge_profiling.failures import MISSING_LIBRARY
from batchgauge_profiling.formats.base import load_model
from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.measure.timing import Call
from batchgauge_profiling.runtimes.base import Session, Variant
from batchgauge_profiling.system.devices import CapturedGraph, Device, capture_graph

_RECOMPILE_LIMIT = 1 << 20


class TorchSession(Session):
    def __init__(self, variant: Variant, device: Device, config: Config) -> None:
        super().__init__(variant, device, config)
        self._model = load_model(variant.file, device.torch_device)
        if variant.recipe.autocast:
            self._model.allow_autocast()
        self.entry: Callable[..., Any] = self._model.entry

    def bind(self, batch: Batch) -> Call:
        if self.copies_are_timed and self.device.torch_device.type != "cpu":
            return lambda: _to_host(self._bind(batch.to(self.device.torch_device))())
        return self._bind(batch)

    def bind_queued(self, batch: Batch) -> Call:
        return self._bind(batch)

    def reset(self) -> None:
        self._model.forget_shapes()

    def _bind(self, batch: Batch) -> Call:
        args, kwargs = (batch.tensors, {}) if self.variant.flat else batch.arguments()
        return partial(self.entry, *args, **kwargs)


class CompiledSession(TorchSession):
    def __init__(self, variant: Variant, device: Device, config: Config) -> None:
        if not any(map(shutil.which, ("g++", "clang++", "c++"))):
            raise ModelError(
                MISSING_LIBRARY, "torch.compile needs a C++ compiler.", "Install g++ on the worker."
            )
        super().__init__(variant, device, config)
        # Past its limit, torch would run the model uncompiled and only log it.
        torch._dynamo.config.recompile_limit = _RECOMPILE_LIMIT
        torch._dynamo.config.fail_on_recompile_limit_hit = True
        torch._dynamo.config.accumulated_recompile_limit = _RECOMPILE_LIMIT
        self._is_compiled = False

    def reset(self) -> None:
        self._is_compiled = False

    def _bind(self, batch: Batch) -> Call:
        # Kernels are tuned for the first shape that they see, even along a dynamic axis, and
        # the cache on disk would hand them to every other shape.
        torch.compiler.config.cache_key_tag = str([tensor.shape for tensor in batch.tensors])
        if not self._is_compiled:
            assert self._model.program is not None
            torch._dynamo.utils.counters.clear()
            self.entry = torch.compile(self._model.program.module(), dynamic=False)
            self._is_compiled = True
        if self.config.export.dynamic:
            for plan, tensor in zip(batch.sample.tensors, batch.tensors, strict=True):
                for axis in plan.dynamic_axes:
                    torch._dynamo.maybe_mark_dynamic(tensor, axis)
        return super()._bind(batch)

    def graph_counts(self) -> tuple[int, int]:
        counters = torch._dynamo.utils.counters
        return counters["stats"]["unique_graphs"], sum(counters["graph_break"].values())


class GraphSession(TorchSession):
    """Each call copies its inputs into the graph's own buffers, as a real caller must."""

    _captured: tuple[Batch, CapturedGraph] | None = None

    def bind(self, batch: Batch) -> Call:
        call = self.bind_queued(batch)
        return (lambda: _to_host(call())) if self.copies_are_timed else call

    def bind_queued(self, batch: Batch) -> Call:
        if self._captured is None:
            buffers = batch.map(lambda tensor: tensor.to(self.device.torch_device, copy=True))
            self._captured = buffers, capture_graph(self._bind(buffers))
        buffers, graph = self._captured
        copies = list(zip(buffers.tensors, batch.tensors, strict=True))

        def call() -> object:
            for buffer, tensor in copies:
                buffer.copy_(tensor)
            graph.replay()
            return graph.outputs

        return call

    def reset(self) -> None:
        super().reset()
        self._captured = None

    def peak_memory(self, call: Call) -> int | None:
        return self._captured[1].peak_memory_bytes if self._captured else None


def _to_host(outputs: object) -> object:
    return pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, outputs)
