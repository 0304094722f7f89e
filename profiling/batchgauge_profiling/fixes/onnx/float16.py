"""float16 inside an ONNX file, whose inputs and outputs stay as they are."""

from dataclasses import dataclass
from pathlib import Path

from batchgauge_profiling.fixes.base import NEEDS_GPU, NOT_FLOAT32, RewriteContext, Situation
from batchgauge_profiling.fixes.onnx.base import OnnxFix, is_large, save


@dataclass(frozen=True)
class OnnxFloat16(OnnxFix):
    name = "onnx-float16"
    title = "Compute in float16 on ONNX Runtime"
    lossy = True

    def skip_reason(self, situation: Situation) -> str | None:
        if not situation.on_gpu:
            return NEEDS_GPU
        return None if situation.is_float32 else NOT_FLOAT32

    def rewrite(self, source: Path, target: Path, context: RewriteContext) -> None:
        model = self.load(source)
        from onnxruntime.transformers.onnx_model import OnnxModel

        graph = OnnxModel(model)
        graph.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
        graph.topological_sort()
        save(graph.model, target, large=is_large(source))

    def code(self) -> str:
        return (
            "import onnx\n"
            "from onnxruntime.transformers.onnx_model import OnnxModel\n\n"
            "graph = OnnxModel(onnx.load(path))\n"
            "graph.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)\n"
            'graph.save_model_to_file(path := "model-float16.onnx")'
        )
