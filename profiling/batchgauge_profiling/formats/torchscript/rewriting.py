"""Edit a TorchScript graph that has not yet run."""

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


class ScriptGraph:
    """An `EditableGraph`."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph

    def values(self) -> list[Any]:
        return [node.output() for node in script_nodes(self._graph) if node.outputsSize() == 1]

    def producer(self, value: Any) -> tuple[str, list[Any]]:
        node = value.node()
        return node.kind().removeprefix("aten::").removesuffix("_"), list(node.inputs())

    def is_used_once(self, value: Any) -> bool:
        return len(value.uses()) == 1

    def number(self, value: Any) -> float | None:
        constant = value.toIValue() if value.node().kind() == "prim::Constant" else None
        if isinstance(constant, torch.Tensor) and constant.ndim == 0:
            constant = constant.item()
        return constant if isinstance(constant, int | float) else None

    def insert(self, before: Any, operator: str, *args: Any, **kwargs: Any) -> Any:
        graph = self._graph

        def value(given: Any) -> Any:
            return given if isinstance(given, torch.Value) else graph.insertConstant(given)

        with graph.insert_point_guard(before.node()):
            output = graph.insert(f"aten::{operator}", [value(given) for given in args])
        node = output.node()
        names = [argument.name for argument in torch._C.parse_schema(node.schema()).arguments]
        for name, given in kwargs.items():
            replace_input(graph, node, names.index(name), given)
        return output

    def replace(self, old: Any, new: Any) -> None:
        old.replaceAllUsesWith(new)

    def drop_unused(self) -> None:
        torch._C._jit_pass_dce(self._graph)
