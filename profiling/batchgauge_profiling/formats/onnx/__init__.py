"""ONNX: uploaded as it is, or written by torch's exporter for the source's format."""

import importlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch

from batchgauge.config.schema import ExportOptions
from batchgauge.errors import ModelError
from batchgauge.limits import GIB
from batchgauge_profiling.failures import gist, is_out_of_memory
from batchgauge_profiling.formats.base import (
    LoadedModel,
    ModelFile,
    ModelFormat,
    State,
    unknown_method,
)
from batchgauge_profiling.formats.exported import ProgramModel
from batchgauge_profiling.formats.onnx import exporting
from batchgauge_profiling.formats.onnx.interface import onnx_interface
from batchgauge_profiling.graph.onnx.module import OnnxModule
from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.inputs.declared.interface import Interface
from batchgauge_profiling.system.environment import require
from batchgauge_profiling.weights import Weights


@dataclass
class OnnxModel(LoadedModel):
    module: OnnxModule
    edited: Any = field(default=None, kw_only=True)
    """The `onnx.ModelProto` to write, once an edit has made one."""

    @property
    def frozen(self) -> bool:
        return True

    def interface(self) -> Interface:
        return onnx_interface(self.module.file)

    def state(self) -> State:
        return {}

    def arguments(self, batch: Batch) -> tuple[Sequence[Any], Mapping[str, Any]]:
        return list(exporting.feeds(list(self.module.file.inputs), batch).values()), {}

    def weights(self) -> Weights:
        """Scalars, shapes and indices count in bytes, but not as parameters."""
        values, bits = Counter[str](), 0
        for tensor in self.module.file.weights.values():
            bits += tensor.numel * _bits(tensor.dtype)
            if tensor.shape and tensor.dtype not in ("int64", "bool", "string"):
                values[tensor.dtype] += tensor.numel
        return Weights(values.total(), bits // 8, [name for name, _ in values.most_common()])

    def proto(self) -> Any:
        """The whole model, with its weights and the edits so far."""
        import onnx

        return self.edited or onnx.load(self.file.path, format="protobuf")

    def cast(self, dtype: torch.dtype, batch: Batch) -> Self:
        floats = [name for name in self.weights().dtypes if "float" in name][:1] or ["float32"]
        if floats == ["float32"] and dtype == torch.float16:
            halving = importlib.import_module("onnxruntime.transformers.float16")
            self.edited = halving.convert_float_to_float16(self.proto(), disable_shape_infer=True)
        elif getattr(torch, floats[0]) != dtype:
            message = f"An ONNX file in {floats[0]} can't be converted to {dtype}."
            raise ModelError("conversion_failed", message, "Leave `dtype` out.")
        return self

    def as_traced(self, batch: Batch) -> Any:
        message = "An ONNX file can't be turned into a torch model."
        raise ModelError("conversion_failed", message, "Upload the torch model for that.")


def _bits(dtype: str) -> int:
    found = re.search(r"\d+", dtype)
    return int(found[0]) if found else 8


def load(file: ModelFile, device: torch.device) -> OnnxModel:
    if file.method != "forward":
        raise unknown_method(file.method, ["forward"])
    require("An ONNX model", "onnx", "onnxruntime", extra="onnx")
    try:
        return OnnxModel(file, OnnxModule(file.path, device))
    except Exception as error:
        if is_out_of_memory(error):
            raise
        version = importlib.import_module("onnxruntime").__version__
        raise ModelError(
            "unloadable_model",
            f"The model would not load: {gist(error)}",
            f"The worker has ONNX Runtime {version}. Check that the file loads there.",
        ) from error


def write(model: LoadedModel, batch: Batch, options: ExportOptions, path: Path) -> bool:
    if isinstance(model, OnnxModel):
        import onnx

        is_large = model.weights().bytes > 1.5 * GIB  # protobuf ends at 2 GiB.
        onnx.save(model.proto(), path, save_as_external_data=is_large, location="weights.bin")
    elif isinstance(model, ProgramModel):
        outputs = exporting.output_names(model, batch)
        exporting.write_program(model.program, outputs, batch, options, path)
    else:
        exporting.write_trace(model, batch, options, path)
    return True


FORMAT = ModelFormat(
    ".onnx",
    write,
    load,
    second_ways={"torchscript": exporting.write_through_program},
    has_side_files=True,
)
