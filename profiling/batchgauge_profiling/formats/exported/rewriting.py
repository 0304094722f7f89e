"""Edit an exported program's graph: for another dtype, or so that it can be traced."""

from typing import Any

import torch
from torch.fx.node import map_aggregate
from torch.utils import _pytree as pytree


def recast_program(module: torch.fx.GraphModule, dtype: torch.dtype) -> None:
    limits = torch.finfo(dtype)

    def follow(value: Any) -> Any:
        if isinstance(value, float) and limits.max < abs(value) < float("inf"):
            return limits.min if value < 0 else limits.max
        return dtype if value is torch.float32 else value

    for node in module.graph.nodes:
        node.args = map_aggregate(node.args, follow)
        node.kwargs = map_aggregate(node.kwargs, follow)
    module.recompile()


def make_traceable(module: torch.fx.GraphModule) -> None:
    graph = module.graph
    for node in list(graph.nodes):
        if node.op == "call_function" and "_assert" in str(node.target) and not node.users:
            graph.erase_node(node)
        elif node.op == "call_function" and node.target is torch.ops.aten.sym_size.int:
            node.op, node.target = "call_method", "size"  # The tracer follows only this form.
        elif node.op == "call_function" and isinstance(node.target, torch._ops.OpOverload):
            _call_as_method(node)
    module.recompile()


def _call_as_method(node: torch.fx.Node) -> None:
    """A traced size reaches an operator as a size only through the tensor's own method."""
    name = node.target.__name__.partition(".")[0]  # type: ignore[union-attr]
    sizes = pytree.tree_leaves(node.args[1:])
    if hasattr(torch.Tensor, name) and any(
        isinstance(size, torch.fx.Node) and isinstance(size.meta.get("val"), torch.SymInt)
        for size in sizes
    ):
        node.op, node.target = "call_method", name
