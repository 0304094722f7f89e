"""Describe an ONNX node as the torch operator that does the same, so that rules and FLOPs apply."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from batchgauge_profiling.graph.flops import count_flops
from batchgauge_profiling.graph.onnx.file import OnnxNode
from batchgauge_profiling.graph.ops import Op, Place, TensorInfo
from batchgauge_profiling.graph.source import exported_line

_MATMUL, _CONVOLUTION = {0: "self", 1: "other"}, {0: "input", 1: "weight"}
_KINDS: dict[str, tuple[str, Mapping[int, str]]] = {
    **dict.fromkeys(
        (
            *("MatMul", "FusedMatMul", "Gemm", "FusedGemm", "MatMulInteger"),
            *("MatMulIntegerToFloat", "DynamicQuantizeMatMul"),
        ),
        ("matmul", _MATMUL),
    ),
    **dict.fromkeys(("QLinearMatMul", "QGemm"), ("matmul", {0: "self", 3: "other"})),
    **dict.fromkeys(("Conv", "FusedConv", "ConvInteger"), ("convolution", _CONVOLUTION)),
    "ConvTranspose": ("conv_transpose2d", _CONVOLUTION),
    "QLinearConv": ("convolution", {0: "input", 3: "weight"}),
    "BatchNormalization": ("batch_norm", {0: "input", 3: "running_mean"}),
    "Dropout": ("dropout", {1: "p", 2: "train"}),
    "Cast": ("to", {}),
    # torch's operators of these names take other arguments.
    **{name: (f"onnx::{name}", {}) for name in ("LSTM", "GRU", "RNN")},
}
"""A node's kind and its inputs' names, where they are not just its type in lower case."""
_VIEWS = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Shape"}
_PACKED_ATTENTION = {"Attention", "QAttention"}
_ATTENTION = {"Attention", "MultiHeadAttention", "GroupQueryAttention"}


def kind_and_names(node: OnnxNode) -> tuple[str, list[str]]:
    kind, names = _KINDS.get(node.type, (node.type.lower(), {}))
    return kind, [names.get(index, f"input{index}") for index in range(len(node.inputs))]


def is_view(node: OnnxNode) -> bool:
    return node.type in _VIEWS


def with_attributes(node: OnnxNode, arguments: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(arguments)
    for flag, name in (("transA", "self"), ("transB", "other")):
        if node.attributes.get(flag) and isinstance(tensor := result.get(name), TensorInfo):
            result[name] = TensorInfo((*tensor.shape[:-2], *tensor.shape[:-3:-1]), tensor.dtype)
    return result | {
        "groups": node.attributes.get("group", 1),
        "training": node.attributes.get("training_mode"),
        "equation": node.attributes.get("equation"),
    }


def flops_of(node: OnnxNode, op: Op) -> int:
    """For one observed call."""
    inputs = op.tensors()
    if not (op.outputs and inputs):
        return 0
    first, output = inputs[0], op.outputs[0]
    if node.type == "MatMulNBits":
        return 2 * output.numel * int(node.attributes["K"])
    if node.type in ("LSTM", "GRU", "RNN"):
        return 2 * math.prod(first.shape[:-1]) * sum(weight.numel for weight in inputs[1:3])
    if node.type in _PACKED_ATTENTION and len(inputs[1].shape) == 2:
        projections = math.prod(first.shape[:-1]) * inputs[1].numel
        return 2 * (projections + 2 * output.numel * first.shape[1])
    if node.type in _ATTENTION:
        key = op.tensor("input1") or first
        return 4 * output.numel * key.shape[2 if len(key.shape) == 4 else 1]
    return count_flops(op)


def place_of(node: OnnxNode) -> Place:
    """From the notes of torch's newer exporter, or the older one's names, as `/fc/1/Gemm`."""
    scopes, classes = (_listed(node, key) for key in ("name_scopes", "class_hierarchy"))
    source = exported_line(node.notes.get("pkg.torch.onnx.stack_trace"))
    if len(scopes) > 1 and len(classes) > 1:
        return Place(scopes[-2], classes[-2].rpartition(".")[2], source)
    parts = node.name.split("/")[1:-1] if node.name.startswith("/") else []
    # A numbered child repeats its parent's name: `/layers/layers.0/`.
    own = [a for a, b in zip(parts, [*parts[1:], ""], strict=False) if not b.startswith(f"{a}.")]
    return Place(".".join(own), f"onnx::{node.type}", source)


def _listed(node: OnnxNode, key: str) -> Sequence[str]:
    text = node.notes.get(f"pkg.torch.onnx.{key}", "")
    return re.findall(r"'([^']*)'", text)
