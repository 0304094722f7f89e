"""Change the dtypes that an export wrote into a model's code."""

from collections.abc import Iterator
from typing import Any

import torch

_SCALAR_TYPES = {torch.float16: 5, torch.float32: 6, torch.float64: 7, torch.bfloat16: 15}


def script_nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        for inner in node.blocks():
            yield from script_nodes(inner)
        yield node


def recast_script(graph: Any, dtype: torch.dtype) -> None:
    """Make the float constants and casts of a graph that has not yet run follow `dtype`."""
    limits = torch.finfo(dtype)
    for node in list(script_nodes(graph)):
        if node.kind() == "prim::Constant":
            value = node.output().toIValue() if node.hasAttribute("value") else None
            if isinstance(value, torch.Tensor) and value.dtype == torch.float32:
                node.t_("value", value.clamp(limits.min, limits.max).to(dtype))
                node.output().setType(torch._C.TensorType.get())
            elif isinstance(value, float) and limits.max < abs(value) < float("inf"):
                # Attention masks are filled with the lowest float32.
                node.f_("value", limits.min if value < 0 else limits.max)
        elif node.kind().startswith("aten::") and "dtype" in (schema := node.schema()):
            for index, argument in enumerate(torch._C.parse_schema(schema).arguments):
                given = node.inputsAt(index).toIValue() if argument.name == "dtype" else None
                if given == _SCALAR_TYPES[torch.float32]:
                    replace_input(graph, node, index, _SCALAR_TYPES[dtype])


def replace_input(graph: Any, node: Any, index: int, value: object) -> None:
    # Constants are pooled, so the old one may have other uses.
    with graph.insert_point_guard(node):
        node.replaceInput(index, graph.insertConstant(value))
