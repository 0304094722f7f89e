"""Describe what a layer timer saw, in the terms that two models are matched by."""

import zlib
from collections.abc import Iterable, Mapping, Sequence

import torch

from batchgauge_profiling.graph.flops import CONVOLUTIONS
from batchgauge_profiling.graph.ops import Op, TensorInfo, tensor_infos
from batchgauge_profiling.layers.alignment import Node, Shapes

_VALUES_IN_FINGERPRINT = 64


def nodes_of_ops(ops: Iterable[Op], weights: Mapping[int, Sequence[torch.Tensor]]) -> list[Node]:
    def node(op: Op) -> Node:
        given = tuple(value for key, value in op.arguments.items() if key in op.activations)
        stored = weights.get(op.index, ())
        others = tuple(value for key, value in op.arguments.items() if key not in op.activations)
        return Node(
            name=op.name,
            kind="conv" if op.kind in CONVOLUTIONS else op.kind,
            layer=op.layer,
            layer_type=op.place.module_type if op.place.module else op.name,
            input_shapes=_shapes(tensor_infos(given)),
            output_shapes=_shapes(op.outputs),
            weight_shapes=tuple(shape for shape in _shapes(tensor_infos(others)) if shape),
            dtype=op.outputs[0].dtype if op.outputs else None,
            flops=op.flops,
            source=op.place.source,
            fingerprint=_fingerprint(stored[0]) if stored else None,
        )

    return [node(op) for op in ops]


def _shapes(tensors: Iterable[TensorInfo]) -> Shapes:
    return tuple(tensor.shape for tensor in tensors)


def _fingerprint(weight: torch.Tensor) -> int | None:
    if weight.layout != torch.strided or weight.is_quantized:
        return None
    values = weight.detach().flatten()[:_VALUES_IN_FINGERPRINT].cpu().tolist()
    return zlib.crc32(repr(values).encode())
