"""An ONNX file's graph as plain data, without the values of its weights."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

_SMALL_VALUES = 16


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int | str, ...]
    """A free axis has its name, which may be empty."""
    dtype: str
    values: tuple[Any, ...] | None = None
    """Of a small constant."""

    @property
    def numel(self) -> int:
        return math.prod(map(int, self.shape))


@dataclass(frozen=True)
class OnnxNode:
    name: str
    type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    notes: Mapping[str, str]
    """What the exporter wrote about its origin."""


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    inputs: dict[str, Tensor]
    outputs: list[str]
    weights: dict[str, Tensor]
    """Initializers and constants. Those of branches and loops are included, but not their nodes."""
    nodes: list[OnnxNode]

    @classmethod
    def read(cls, path: Path) -> Self:
        graph = load_proto(path).graph
        weights = {name: _stored(tensor) for name, tensor in stored_tensors(graph)}
        inputs = {each.name: _declared(each) for each in graph.input if each.name not in weights}
        nodes = [_node(node) for node in graph.node if node.op_type != "Constant"]
        return cls(path, inputs, [each.name for each in graph.output], weights, nodes)


def load_proto(path: Path) -> Any:
    import onnx

    return onnx.load(path, format="protobuf", load_external_data=False)


def stored_tensors(graph: Any) -> Iterator[tuple[str, Any]]:
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.HasField("t"):
                yield node.output[0], attribute.t
            elif attribute.HasField("g"):
                yield from stored_tensors(attribute.g)


def dtype_of(element: int) -> str:
    from onnx import TensorProto

    name = str(TensorProto.DataType.Name(element)).lower()
    return {"float": "float32", "double": "float64"}.get(name, name)


def _stored(tensor: Any) -> Tensor:
    from onnx import numpy_helper

    is_small = math.prod(tensor.dims) <= _SMALL_VALUES and not tensor.external_data
    values = tuple(numpy_helper.to_array(tensor).ravel().tolist()) if is_small else None
    return Tensor(tuple(tensor.dims), dtype_of(tensor.data_type), values)


def _declared(value: Any) -> Tensor:
    kind = value.type.WhichOneof("value")
    if kind != "tensor_type":
        return Tensor((), str(kind).removesuffix("_type"))
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param
        for dim in value.type.tensor_type.shape.dim
    )
    return Tensor(shape, dtype_of(value.type.tensor_type.elem_type))


def _node(node: Any) -> OnnxNode:
    attributes = {
        each.name: each.s.decode(errors="replace") if each.type == each.STRING else each.i
        for each in node.attribute
        if each.type in (each.INT, each.STRING)
    }
    notes = {entry.key: entry.value for entry in node.metadata_props}
    return OnnxNode(
        node.name, node.op_type, tuple(node.input), tuple(node.output), attributes, notes
    )
