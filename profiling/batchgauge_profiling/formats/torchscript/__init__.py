"""TorchScript: a scripted, traced or frozen `.pt` file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch

from batchgauge.config.schema import ExportOptions
from batchgauge_profiling.formats.attention import fuse_attention
from batchgauge_profiling.formats.base import (
    LoadedModel,
    ModelFile,
    ModelFormat,
    State,
    unknown_method,
)
from batchgauge_profiling.formats.torchscript.devices import load_script
from batchgauge_profiling.formats.torchscript.interface import script_signature, script_usages
from batchgauge_profiling.formats.torchscript.rewriting import ScriptGraph, recast_script
from batchgauge_profiling.formats.torchscript.traced_inputs import traced_inputs
from batchgauge_profiling.formats.tracing import trace_flat
from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.inputs.declared.interface import Interface
from batchgauge_profiling.weights import fingerprint


@dataclass
class ScriptModel(LoadedModel):
    graphs: Sequence[Any] = ()
    """Of all of the file's methods and functions."""
    device: torch.device | None = None

    @property
    def frozen(self) -> bool:
        return not hasattr(self.module, "training")

    def interface(self) -> Interface:
        signature = script_signature(self._method)
        names = (parameter.name for parameter in signature.parameters)
        recorded = traced_inputs(self.file.path, self.file.method) or []
        example = dict(zip(names, recorded, strict=False))
        return Interface(signature, example, script_usages(self.module, self._method))

    def state(self) -> State:
        parts = torch._C._jit_debug_module_iterators(self.module._c)  # type: ignore[attr-defined]
        return {name: fingerprint(value) for name, value in parts["named_attributes_r"]}

    def cast(self, dtype: torch.dtype, batch: Batch) -> Self:
        # A scripted model may go up to float32 on purpose, so its casts stay if it runs with
        # them. A graph that has run can't be edited, so a second copy finds that out.
        assert self.device is not None
        probe = load(self.file, self.device)
        probe.module.to(dtype)
        try:
            batch.map(torch.clone).run(probe.entry)
        except (RuntimeError, torch.jit.Error):
            for graph in self.graphs:
                recast_script(graph, dtype)
        self.module.to(dtype)
        return self

    def frozen_copy(self) -> Self:
        if self.frozen:
            return self
        keep = [] if self.file.method == "forward" else [self.file.method]
        return replace(self, module=torch.jit.freeze(self.module, preserved_attrs=keep))

    def fuse_attention(self) -> Self | None:
        model = self.frozen_copy()  # That inlines the submodules, and drops dropout.
        return model if fuse_attention(ScriptGraph(model._method.graph)) else None

    def as_traced(self, batch: Batch) -> Any:
        return trace_flat(self, batch)

    def forget_shapes(self) -> None:
        """TorchScript specialises for its first two shapes, and is generic for any later one."""
        self._method._debug_flush_compilation_cache()

    @property
    def _method(self) -> Any:
        return self.module._c._get_method(self.file.method)


def load(file: ModelFile, device: torch.device) -> ScriptModel:
    module, graphs, retargeting = load_script(file.path, file.placement, device)
    methods = [name for name in module._c._method_names() if not name.startswith("__")]
    if file.method not in methods:
        raise unknown_method(file.method, methods)
    was_training = bool(getattr(module, "training", False)) or any(
        getattr(part, "training", False) for part in module.modules()
    )
    if was_training:
        # A trace keeps the flag but never reads it.
        was_training = any('name="training"' in graph.str() for graph in graphs)
        module.eval()
    return ScriptModel(file, module, retargeting, was_training, graphs, device)


def write(model: LoadedModel, batch: Batch, options: ExportOptions, path: Path) -> bool:
    is_script = isinstance(model, ScriptModel)
    torch.jit.save(model.module if is_script else model.as_traced(batch), path)
    return not is_script


_LOAD_CODE = "model = torch.jit.load(path, map_location=device).eval()"
FORMAT = ModelFormat(".pt", write, load, _LOAD_CODE, runs_in_libtorch=True)
