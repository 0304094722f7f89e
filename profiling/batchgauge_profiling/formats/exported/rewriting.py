"""Edit an exported program's graph: for another dtype, for tracing, or to fuse operators."""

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
    """A traced size reaches an operator as a size only through a method, or torch's function."""
    name = node.target.__name__.partition(".")[0]  # type: ignore[union-attr]
    if not any(_holds(size, torch.SymInt) for size in pytree.tree_leaves(node.args)):
        return
    if node.target is torch.ops.aten.slice.Tensor:
        node.target = _slice
    elif hasattr(torch.Tensor, name) and _holds(node.args[0], torch.Tensor):
        node.op, node.target = "call_method", name
    elif hasattr(torch, name):
        node.target = getattr(torch, name)


def _slice(tensor: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    return tensor[(slice(None),) * (dim % tensor.dim()) + (slice(start, end, step),)]


def _holds(argument: object, kind: type) -> bool:
    return isinstance(argument, torch.fx.Node) and isinstance(argument.meta.get("val"), kind)


class ProgramGraph:
    """An `EditableGraph`."""

    def __init__(self, module: torch.fx.GraphModule) -> None:
        self._module, self._graph = module, module.graph

    def values(self) -> list[Any]:
        return list(self._graph.nodes)

    def producer(self, value: Any) -> tuple[str, tuple[Any, ...]]:
        if not isinstance(getattr(value, "target", None), torch._ops.OpOverload):
            return "", ()
        return value.target.__name__.partition(".")[0].removesuffix("_"), value.args

    def is_used_once(self, value: Any) -> bool:
        return sum("_assert" not in str(user.target) for user in getattr(value, "users", ())) == 1

    def number(self, value: Any) -> float | None:
        return value if isinstance(value, int | float) else None

    def insert(self, before: Any, operator: str, *args: Any, **kwargs: Any) -> Any:
        with self._graph.inserting_before(before):
            node = self._graph.call_function(getattr(torch.ops.aten, operator), args, kwargs)
        node.meta = {key: value for key, value in before.meta.items() if key != "val"}
        return node

    def replace(self, old: Any, new: Any) -> None:
        old.replace_all_uses_with(new)

    def drop_unused(self) -> None:
        for node in list(self._graph.nodes):
            if "_assert_tensor_metadata" in str(node.target):
                self._graph.erase_node(node)
        self._graph.eliminate_dead_code()
        self._module.recompile()
