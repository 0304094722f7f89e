"""Fuse the attention that torch's exporters write, which ONNX Runtime's optimiser doesn't know.

It looks for softmax(q @ k * scale + mask) @ v, with the heads split off by a Reshape and a
Transpose, and joined again likewise. That becomes one MultiHeadAttention.
"""

from typing import Any

import numpy as np

_DOMAIN = "com.microsoft"
_SPLIT, _SPLIT_KEYS = [0, 2, 1, 3], [0, 2, 3, 1]
_LOWEST = np.float32(-1e30)
"""In place of minus infinity, with which a row that is all masked would give NaN."""


class _NoMatch(Exception):
    pass


def fuse_attention(graph: Any) -> int:
    """Edits the optimiser's `OnnxModel`, and returns how many were fused."""
    fused, matcher = 0, _Matcher(graph)
    for node in list(graph.nodes()):
        try:
            replacement = matcher.replacement(node)
        except _NoMatch:
            continue
        graph.remove_node(node)
        graph.model.graph.node.extend(replacement)
        fused += 1
    if fused:
        if all(opset.domain != _DOMAIN for opset in graph.model.opset_import):
            graph.model.opset_import.add(domain=_DOMAIN, version=1)
        graph.prune_graph()
    return fused


class _Matcher:
    def __init__(self, graph: Any) -> None:
        self._graph, self._made_by = graph, graph.output_name_to_node()

    def replacement(self, join: Any) -> list[Any]:
        from onnx import helper, numpy_helper

        if join.op_type != "Reshape" or len(self._node(join.input[1], "Concat").input) != 3:
            raise _NoMatch
        weights, values = self._node(self._transposed(join.input[0], _SPLIT), "MatMul").input
        if self._is(weights, "Where"):  # The guard against NaN.
            guard = self._node(weights, "Where")
            weights = self._node(guard.input[0], "IsNaN").input[0]
        softmax = self._node(weights, "Softmax")
        if not any(a.name == "axis" and a.i in (-1, 3) for a in softmax.attribute):
            raise _NoMatch
        scores, mask = softmax.input[0], None
        if self._is(scores, "Add"):
            scores, mask = self._node(scores, "Add").input
        scores, scale = self._unscaled(scores)
        (queries, a), (keys, b) = map(self._unscaled, self._node(scores, "MatMul").input)
        parts = zip((queries, keys, values), (_SPLIT, _SPLIT_KEYS, _SPLIT), strict=True)
        inputs, heads = zip(*(self._heads(*part) for part in parts), strict=True)
        if len(set(heads)) > 1:
            raise _NoMatch
        name = join.output[0]
        nodes: list[Any] = []

        def add(operator: str, *inputs: str, **attributes: Any) -> str:
            output = f"{name}/{operator}_{len(nodes)}"
            nodes.append(helper.make_node(operator, inputs, [output], output, **attributes))
            return output

        def constant(value: Any) -> str:
            return add("Constant", value=numpy_helper.from_array(np.asarray(value)))

        if mask is not None:  # It must have all four axes, with both lengths in full.
            lengths = (add("Gather", add("Shape", x), constant([1])) for x in inputs[:2])
            shape = add("Concat", constant([1, 1]), *lengths, axis=0)
            inputs += ("", "", add("Expand", add("Max", mask, constant(_LOWEST)), shape))
        options = {"num_heads": heads[0], "scale": scale * a * b, "domain": _DOMAIN}
        add("MultiHeadAttention", *inputs, **options)
        nodes[-1].output[0] = name
        return nodes

    def _heads(self, value: str, order: list[int]) -> tuple[str, int]:
        """The tensor before its heads were split off, and their number."""
        split = self._node(self._transposed(value, order), "Reshape")
        sizes = self._node(split.input[1], "Concat").input
        biases = map(self._graph.get_constant_value, self._node(split.input[0], "Add").input)
        width = next((bias.size for bias in biases if bias is not None), 0)
        size = self._number(sizes[-1])
        if len(sizes) != 4 or not size or size < 0 or not width or width % size:
            raise _NoMatch
        return split.input[0], int(width // size)

    def _unscaled(self, value: str) -> tuple[str, float]:
        node = self._made_by.get(value)
        if node and node.op_type in ("Mul", "Div") and (factor := self._number(node.input[1])):
            return node.input[0], factor if node.op_type == "Mul" else 1 / factor
        return value, 1.0

    def _transposed(self, value: str, order: list[int]) -> str:
        node = self._node(value, "Transpose")
        if [list(attribute.ints) for attribute in node.attribute] != [order]:
            raise _NoMatch
        return str(node.input[0])

    def _number(self, value: str) -> float | None:
        constant = self._graph.get_constant_value(value)
        return float(constant.item()) if constant is not None and constant.size == 1 else None

    def _is(self, value: str, operator: str) -> bool:
        return value in self._made_by and bool(self._made_by[value].op_type == operator)

    def _node(self, value: str, operator: str) -> Any:
        if not self._is(value, operator):
            raise _NoMatch
        return self._made_by[value]
