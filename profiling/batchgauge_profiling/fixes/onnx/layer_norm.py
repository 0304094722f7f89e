"""Keep a residual addition and its layer norm apart.

ONNX Runtime fuses the two into SkipLayerNormalization when it loads a file. On a CPU that kernel
can take several times as long as the two that it replaces. The fusion looks for an Add, and not
for a Sum, which computes the same. So the file stays fast in a session with the default options.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batchgauge_profiling.fixes.base import (
    NOT_FLOAT32,
    RewriteContext,
    Situation,
    not_applicable,
)
from batchgauge_profiling.fixes.onnx.base import OnnxFix, is_large, save

_FUSED_EPSILON = 1e-12
"""SkipLayerNormalization's default, which is not LayerNormalization's."""


@dataclass(frozen=True)
class SeparateLayerNorm(OnnxFix):
    name = "separate-layer-norm"
    title = "Keep ONNX Runtime from fusing additions into layer norms"

    def skip_reason(self, situation: Situation) -> str | None:
        if situation.on_gpu:
            return "It avoids one of ONNX Runtime's kernels for CPUs."
        return None if situation.is_float32 else NOT_FLOAT32

    def rewrite(self, source: Path, target: Path, context: RewriteContext) -> None:
        model = self.load(source)
        if not separate_layer_norms(model.graph):
            raise not_applicable("The model has no layer norm after an addition.")
        save(model, target, large=is_large(source))

    def code(self) -> None:
        return None


def separate_layer_norms(graph: Any) -> int:
    """Edits the graph, and returns how many layer norms it changed."""
    read = {name for node in graph.node for name in node.input} | {o.name for o in graph.output}
    normalised = _first_inputs(graph, "LayerNormalization")
    # Before opset 17, a layer norm is written out, and starts with x - mean(x).
    normalised |= _first_inputs(graph, "ReduceMean") & _first_inputs(graph, "Sub")
    changed = 0
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Add" and node.output[0] in normalised:
            node.op_type = "Sum"
        elif node.op_type == "SkipLayerNormalization" and not read & (set(node.output[1:3]) - {""}):
            addition, norm = _split(node)
            node.CopyFrom(norm)
            graph.node.insert(index, addition)
        else:
            continue
        changed += 1
    return changed


def _first_inputs(graph: Any, operator: str) -> set[str]:
    return {node.input[0] for node in graph.node if node.op_type == operator}


def _split(fused: Any) -> tuple[Any, Any]:
    from onnx.helper import make_node

    value, skip, scale, shift, bias = [*fused.input, "", ""][:5]
    total = [*fused.output, "", "", ""][3] or f"{fused.output[0]}/sum"
    epsilon = next((a.f for a in fused.attribute if a.name == "epsilon"), _FUSED_EPSILON)
    addends = [name for name in (value, skip, bias) if name]
    inputs = [name for name in (total, scale, shift) if name]
    return (
        make_node("Sum", addends, [total], f"{fused.name}/Sum"),
        make_node("LayerNormalization", inputs, fused.output[:1], fused.name, epsilon=epsilon),
    )
