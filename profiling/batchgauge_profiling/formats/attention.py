"""Replace softmax(q @ k * scale + mask) @ v by scaled_dot_product_attention, in any torch graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

Value = Any
_PRODUCTS = ("matmul", "bmm")
_NO_OPS = ("contiguous", "clone", "to", "type_as", "_to_copy", "dropout")


class EditableGraph(Protocol):
    def values(self) -> list[Value]: ...

    def producer(self, value: Value) -> tuple[str, Sequence[Value]]:
        """The operator's name, without `aten::` or a trailing `_`, and its arguments."""

    def is_used_once(self, value: Value) -> bool: ...

    def number(self, value: Value) -> float | None:
        """The value, if it is a constant scalar."""

    def insert(self, before: Value, operator: str, *args: Any, **kwargs: Any) -> Value: ...

    def replace(self, old: Value, new: Value) -> None: ...

    def drop_unused(self) -> None: ...


@dataclass
class _Attention:
    query: Value
    key_transposed: Value
    scale: float
    added: Value | None
    filled: tuple[Value, float] | None


def fuse_attention(graph: EditableGraph) -> int:
    """Returns how many were fused."""
    fused = 0
    for output in graph.values():
        name, args = graph.producer(output)
        if name in _PRODUCTS and (found := _match(graph, args[0])):
            mask = found.added
            if found.filled:
                where, fill = found.filled
                zeros = graph.insert(
                    output, "mul", graph.insert(output, "type_as", where, found.query), 0
                )
                mask = graph.insert(output, "masked_fill", zeros, where, fill)
            key = graph.insert(output, "transpose", found.key_transposed, -2, -1)
            inputs = found.query, key, args[1], mask
            graph.replace(
                output,
                graph.insert(output, "scaled_dot_product_attention", *inputs, scale=found.scale),
            )
            fused += 1
    graph.drop_unused()
    return fused


def _match(graph: EditableGraph, weights: Value) -> _Attention | None:
    """Walk back from the softmax's result. Nothing else may read the scores on the way."""

    def step(value: Value) -> tuple[str, Sequence[Value]]:
        while graph.is_used_once(value):
            name, args = graph.producer(value)
            if name not in _NO_OPS or (name == "dropout" and graph.number(args[2])):
                return name, args
            value = args[0]
        return "", ()

    name, args = step(weights)
    if name not in ("softmax", "_softmax") or graph.number(args[1]) != -1:
        return None
    found = _Attention(None, None, 1.0, None, None)
    name, args = step(args[0])
    if (
        name == "add"
        and graph.number(args[1]) is None
        and (len(args) < 3 or graph.number(args[2]) == 1)
    ):
        found.added = args[1]
        name, args = step(args[0])
    elif name == "masked_fill" and (fill := graph.number(args[2])) is not None and fill <= -1e4:
        found.filled = args[1], fill
        name, args = step(args[0])
    if name in ("mul", "div") and len(args) == 2 and (factor := graph.number(args[1])):
        found.scale = factor if name == "mul" else 1 / factor
        name, args = step(args[0])
    if name not in _PRODUCTS:
        return None
    found.query, found.key_transposed = args[:2]
    return found
