"""An exported program: the `.pt2` file of `torch.export`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from torch.export import Dim, ExportedProgram

from batchgauge.config.schema import ExportOptions
from batchgauge_profiling.formats.attention import fuse_attention
from batchgauge_profiling.formats.base import (
    LoadedModel,
    ModelFile,
    ModelFormat,
    State,
    unknown_method,
)
from batchgauge_profiling.formats.exported.devices import load_program, relax_assertions
from batchgauge_profiling.formats.exported.interface import program_interface
from batchgauge_profiling.formats.exported.rewriting import (
    ProgramGraph,
    make_traceable,
    recast_program,
)
from batchgauge_profiling.formats.tracing import trace_flat
from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.inputs.declared.interface import Interface
from batchgauge_profiling.weights import fingerprint


@dataclass
class ProgramModel(LoadedModel):
    program: ExportedProgram = field(kw_only=True)

    @property
    def needs_saving(self) -> bool:
        return True  # Loading also relaxes its assertions, and that is not recorded.

    def interface(self) -> Interface:
        return program_interface(self.program, self.file.axis_names)

    def state(self) -> State:
        return {name: fingerprint(value) for name, value in self.module.named_buffers()}

    def cast(self, dtype: torch.dtype, batch: Batch) -> Self:
        recast_program(self.module.to(dtype), dtype)
        return self

    def fuse_attention(self) -> Self | None:
        return self if fuse_attention(ProgramGraph(self.module)) else None

    def as_traced(self, batch: Batch) -> Any:
        make_traceable(self.module)
        return trace_flat(self, batch)

    def commit_edits(self, batch: Batch) -> None:
        args, kwargs = batch.arguments()
        shapes: Any = torch.export.ShapesCollection()
        for tensor in batch.tensors:
            shapes[tensor] = [Dim.AUTO] * tensor.ndim
        self.program = torch.export.export(self.module, args, kwargs, dynamic_shapes=shapes)

    def allow_autocast(self) -> None:
        relax_assertions(self.program.graph_module, "dtype")
        relax_assertions(self.module, "dtype")


def load(file: ModelFile, device: torch.device) -> ProgramModel:
    if file.method != "forward":
        raise unknown_method(file.method, ["forward"])
    program, retargeting = load_program(file.path, file.placement, device)
    return ProgramModel(file, program.module(), retargeting, program=program)


def write(model: LoadedModel, batch: Batch, options: ExportOptions, path: Path) -> bool:
    if isinstance(model, ProgramModel):
        torch.export.save(model.program, path)
        return False
    torch.export.save(program_of(model, batch), path)
    return True


def program_of(model: LoadedModel, batch: Batch) -> ExportedProgram:
    """Through a trace. It takes the batch's tensors in a row."""
    from torch._export.converter import TS2EPConverter

    return TS2EPConverter(model.as_traced(batch).eval(), tuple(batch.tensors), {}).convert()


_LOAD_CODE = """from torch.export.passes import move_to_device_pass

model = move_to_device_pass(torch.export.load(path), device).module()"""
FORMAT = ModelFormat(".pt2", write, load, _LOAD_CODE)
