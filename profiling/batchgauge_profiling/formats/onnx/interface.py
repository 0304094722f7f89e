"""Read an ONNX graph's inputs, and which tables they index."""

from typing import Any

import torch

from batchgauge.errors import ModelError
from batchgauge.packages.formats.onnx_scan import axis_name
from batchgauge.quoting import quoted
from batchgauge_profiling.graph.onnx.file import OnnxFile, Tensor
from batchgauge_profiling.inputs.declared.interface import FreeAxis, Interface
from batchgauge_profiling.inputs.declared.signature import example_signature
from batchgauge_profiling.inputs.declared.usage import Usage
from batchgauge_profiling.inputs.plan import Address

_KEEP_VALUES = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}


def onnx_interface(file: OnnxFile) -> Interface:
    example: dict[str, Any] = {}
    axes: dict[Address, dict[int, FreeAxis]] = {}
    for name, tensor in file.inputs.items():
        dtype = getattr(torch, tensor.dtype, None)
        if not isinstance(dtype, torch.dtype) or dtype == torch.bfloat16:
            raise ModelError(
                "unsupported_input",
                f"The model's input {quoted(name)} is of the type {tensor.dtype}, which can't be "
                "fed to it here.",
                "Export it with inputs that are tensors of NumPy's numeric types.",
            )
        shape = [size if isinstance(size, int) else 1 for size in tensor.shape]
        example[name] = torch.empty(shape, dtype=dtype, device="meta")
        axes[name,] = {
            index: FreeAxis(axis_name(name, index, size), has_example=False)
            for index, size in enumerate(tensor.shape)
            if isinstance(size, str)
        }
    signature = example_signature(example, len(example))
    return Interface(signature, example, _usages(file), axes, declares_axes=True)


def _usages(file: OnnxFile) -> dict[Address, Usage]:
    origins, tables = {name: name for name in file.inputs}, dict[str, Tensor](file.weights)
    usages: dict[Address, Usage] = {}
    for node in file.nodes:
        first = node.inputs[0] if node.inputs else ""
        lookups = []
        if node.type in _KEEP_VALUES and first in origins:
            origins[node.outputs[0]] = origins[first]
        elif node.type in ("Cast", "DequantizeLinear", "Identity") and first in tables:
            tables[node.outputs[0]] = tables[first]
        elif node.type == "Gather" and not node.attributes.get("axis"):
            lookups = [(node.inputs[1], first)]
        elif node.type.endswith("EmbedLayerNormalization"):
            lookups = [(first, node.inputs[2]), (node.inputs[1], node.inputs[4])]
        for indices, table in lookups:
            if indices in origins and table in tables and tables[table].shape:
                usage = usages.setdefault((origins[indices],), Usage())
                rows = int(tables[table].shape[0])
                usage.rows = min(usage.rows or rows, rows)
    return usages
