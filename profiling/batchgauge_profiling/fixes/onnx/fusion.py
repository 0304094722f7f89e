"""ONNX Runtime's transformer optimiser."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batchgauge_profiling.fixes.base import RewriteContext, not_applicable
from batchgauge_profiling.fixes.onnx.attention import fuse_attention
from batchgauge_profiling.fixes.onnx.base import OnnxFix, is_large, operators, save


@dataclass(frozen=True)
class TransformerFusion(OnnxFix):
    name = "onnx-fusion"
    title = "Fuse the transformer's operators for ONNX Runtime"

    def rewrite(self, source: Path, target: Path, context: RewriteContext) -> None:
        model = self.load(source)
        if "MatMul" not in operators(model) or not operators(model) & {"Softmax", "Attention"}:
            raise not_applicable("The model has no attention.")
        from onnxruntime.transformers.optimizer import optimize_by_fusion

        fused = optimize_by_fusion(model, "bert", *_heads_and_width(model))
        if not fuse_attention(fused) and not any(fused.get_fused_operator_statistics().values()):
            raise not_applicable("The optimiser found nothing to fuse.")
        fused.topological_sort()
        save(fused.model, target, large=is_large(source))

    def code(self) -> None:
        return None


def _heads_and_width(model: Any) -> tuple[int, int]:
    """From a Reshape that splits the heads, where the optimiser can't read them. Else zeros."""
    import onnx

    made_by = {name: node for node in model.graph.node for name in node.output}
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type != "Reshape" or (shape := made_by.get(node.input[1])) is None:
            continue
        parts = [stored.get(name) for name in shape.input[2:]] if shape.op_type == "Concat" else []
        source = made_by.get(node.input[0])
        biases = [stored[name] for name in source.input if name in stored] if source else []
        if len(parts) == 2 and parts[1] is not None and biases and biases[0].dims:
            width, size = biases[0].dims[-1], onnx.numpy_helper.to_array(parts[1]).item()
            if size > 0 and width % size == 0:
                return width // size, width
    return 0, 0
