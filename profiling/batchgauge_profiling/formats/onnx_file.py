"""ONNX, written by torch's exporter for the source's format."""

from pathlib import Path

import torch

from batchgauge.config.schema import ExportOptions
from batchgauge_profiling.formats.base import LoadedModel, ModelFormat
from batchgauge_profiling.formats.exported import ProgramModel
from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.system.environment import require


def input_names(sample: Sample) -> list[str]:
    names = (plan.name for plan in sample.tensors)
    return [f"{name}_{index}" if name.isdecimal() else name for index, name in enumerate(names)]


def write(model: LoadedModel, batch: Batch, options: ExportOptions, path: Path) -> bool:
    if isinstance(model, ProgramModel):
        require("Converting to ONNX", "onnxscript", extra="onnx")
        exported = torch.onnx.export(model.program, opset_version=options.opset, verbose=False)
        assert exported is not None
        exported.save(path)
        return True
    require("Converting to ONNX", "onnx", extra="onnx")
    names = input_names(batch.sample)
    axes = {name: plan.dynamic_axes for name, plan in zip(names, batch.sample.tensors, strict=True)}
    torch.onnx.export(
        model.as_traced(batch).eval(),
        tuple(batch.tensors),
        str(path),
        input_names=names,
        dynamic_axes=axes if options.dynamic else None,
        opset_version=options.opset,
        # Folding mixes CPU constants with a GPU's weights. ONNX Runtime folds when it loads.
        do_constant_folding=not any(tensor.is_cuda for tensor in batch.tensors),
        dynamo=False,
    )
    return True


FORMAT = ModelFormat(".onnx", write)
