"""Run the same model on another runtime."""

from dataclasses import dataclass

from batchgauge_profiling.fixes.base import (
    NEEDS_GPU,
    RuntimeFix,
    Situation,
)


@dataclass(frozen=True)
class CudaGraph(RuntimeFix):
    name = "cuda-graph"
    title = "Replay the model as a CUDA graph"
    runtime = "cuda_graph"

    def skip_reason(self, situation: Situation) -> str | None:
        return None if situation.on_gpu else NEEDS_GPU


@dataclass(frozen=True)
class OnnxRuntime(RuntimeFix):
    name = "onnx-runtime"
    title = "Run on ONNX Runtime"
    runtime = "onnx_runtime"


@dataclass(frozen=True)
class TorchCompile(RuntimeFix):
    name = "torch-compile"
    title = "Run under torch.compile"
    runtime = "torch_compile"
