"""Skip the work on tokens that no output reads.

A classifier or a reranker reads one token of its last layer. After that layer's attention, each
token is computed on its own. So the one token can be picked there, before the feed-forward block.
"""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from batchgauge_profiling.fixes.base import RewriteContext, not_applicable
from batchgauge_profiling.fixes.onnx.base import OnnxFix, is_large, save

_ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Cast", "Identity"),
    *("Erf", "Gelu", "Relu", "Sigmoid", "Tanh"),
}
_TOKEN_AXIS = -2
_FIRST_OR_LAST = (0, -1)
"""The positions that also exist on an axis of length 1, such as one that is broadcast."""


@dataclass(frozen=True)
class UnusedTokens(OnnxFix):
    name = "unused-tokens"
    title = "Skip the last layer's work on tokens that no output reads"

    def rewrite(self, source: Path, target: Path, context: RewriteContext) -> None:
        model = self.load(source)
        if (
            not any(_picks_on_axis_1(node) for node in model.graph.node)
            or not _Graph(model.graph, _ranks(source, target)).pick_tokens_early()
        ):
            raise not_applicable("The model reads no single token of a layer.")
        del model.graph.value_info[:]
        save(model, target, large=is_large(source))

    def code(self) -> None:
        return None


def _picks_on_axis_1(node: Any) -> bool:
    return node.op_type == "Gather" and _attribute(node, "axis", 0) in (1, _TOKEN_AXIS)


def _attribute(node: Any, name: str, default: Any) -> Any:
    from onnx.helper import get_attribute_value

    return next((get_attribute_value(a) for a in node.attribute if a.name == name), default)


def _ranks(source: Path, scratch: Path) -> dict[str, int]:
    """Through files, since a model in memory may hold only 2 GB."""
    import onnx

    onnx.shape_inference.infer_shapes_path(source, scratch, data_prop=True)
    graph = onnx.load(scratch, load_external_data=False).graph
    scratch.unlink()
    types = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info)}
    ranks = {name: len(kind.shape.dim) for name, kind in types.items() if kind.HasField("shape")}
    return ranks | {tensor.name: len(tensor.dims) for tensor in graph.initializer}


class _Graph:
    def __init__(self, graph: Any, ranks: dict[str, int]) -> None:
        self._graph, self._ranks, self._nodes = graph, ranks, list(graph.node)
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._readers: dict[str, set[str]] = defaultdict(set)
        for output in graph.output:
            self._readers[output.name].add("")
        for node in self._nodes:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self._constants[node.output[0]] = node.attribute[0].t
            for name in node.input:
                self._readers[name].add(node.name)

    def pick_tokens_early(self) -> bool:
        """Edits the graph, and returns whether that spares a matrix product."""
        if any(a.HasField("g") for node in self._nodes for a in node.attribute):
            return False  # A branch or a loop may read any value without naming it.
        for pick in reversed(self._nodes):
            if (position := self._position(pick)) is not None:
                narrowed = self._nodes_only_for(pick)
                if any(node.op_type == "MatMul" for node in narrowed.values()):
                    self._narrow(narrowed, position)
                    return True
        return False

    def _position(self, pick: Any) -> int | None:
        from onnx.numpy_helper import to_array

        if not _picks_on_axis_1(pick) or self._ranks.get(pick.input[0]) != 3:
            return None
        index = self._constants.get(pick.input[1])
        position = None if index is None or index.dims else int(to_array(index))
        return position if position in _FIRST_OR_LAST else None

    def _nodes_only_for(self, pick: Any) -> dict[str, Any]:
        """The nodes that work token by token, and whose results reach only `pick`."""
        found = {pick.name: pick}
        for node in reversed(self._nodes):
            readers = set().union(*(self._readers[name] for name in node.output))
            inputs = self._token_inputs(node)
            if (
                readers
                and readers <= found.keys()
                and inputs
                and all(name in self._ranks for name in inputs)
                and any(self._ranks[name] == 3 for name in inputs)
            ):
                found[node.name] = node
        del found[pick.name]
        return found

    def _token_inputs(self, node: Any) -> list[str]:
        """The inputs that may have a token axis. None if the node mixes tokens."""
        if node.op_type in _ELEMENTWISE:
            return list(node.input)
        is_by_token = {
            "MatMul": self._ranks.get(node.input[-1] if node.input else "") == 2,
            "LayerNormalization": _attribute(node, "axis", -1) in (-1, 2),
            "ReduceMean": _attribute(node, "axes", ()) == [-1] and _attribute(node, "keepdims", 1),
        }
        return [node.input[0]] if is_by_token.get(node.op_type) else []

    def _narrow(self, narrowed: dict[str, Any], position: int) -> None:
        from onnx import helper, numpy_helper

        index = numpy_helper.from_array(np.array([position], np.int64), "unused-tokens/position")
        self._graph.initializer.append(index)
        names = {name: name for node in narrowed.values() for name in node.output}
        nodes = []
        for node in self._nodes:
            for slot, name in enumerate(self._token_inputs(node) if node.name in narrowed else ()):
                if name not in names and self._ranks[name] >= 2:
                    names[name] = picked = f"{name}/one-token"
                    inputs = [name, index.name]
                    nodes.append(
                        helper.make_node("Gather", inputs, [picked], picked, axis=_TOKEN_AXIS)
                    )
                node.input[slot] = names.get(name, name)
            nodes.append(node)
        del self._graph.node[:]
        self._graph.node.extend(nodes)
