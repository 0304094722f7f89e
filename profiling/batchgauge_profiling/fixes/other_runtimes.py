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
    is_slow = True


@dataclass(frozen=True)
class ReduceOverhead(TorchCompile):
    name = "torch-compile-reduce-overhead"
    title = "Run under torch.compile, with CUDA graphs"
    sets = "reduce-overhead"

    def skip_reason(self, situation: Situation) -> str | None:
        return None if situation.on_gpu else NEEDS_GPU


@dataclass(frozen=True)
class MaxAutotune(ReduceOverhead):
    name = "torch-compile-max-autotune"
    title = "Run under torch.compile, with tuned kernels"
    sets = "max-autotune"


@dataclass(frozen=True)
class AotInductor(RuntimeFix):
    name = "aot-inductor"
    title = "Compile with AOTInductor"
    runtime = "aot_inductor"
    is_slow = True
