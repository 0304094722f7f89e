"""The one table of which runner, format, device and dtype go together."""

from dataclasses import dataclass
from typing import Literal

DeviceKind = Literal["cpu", "cuda"]
Format = Literal["torchscript", "onnx", "torch-exportedprogram"]
Precision = Literal["float32", "float16", "bfloat16"]

_ANY: tuple[Precision, ...] = ("float32", "float16", "bfloat16")
_NO_BFLOAT: tuple[Precision, ...] = ("float32", "float16")


@dataclass(frozen=True)
class Runner:
    name: str
    format: Format
    device: DeviceKind
    runtime: str
    """The module of `batchgauge_profiling.runtimes` that runs it."""
    dtypes: tuple[Precision, ...] = _ANY
    autocast: bool = True
    plain: bool = False
    """The default runner of its format on its device."""


RUNNERS = {
    runner.name: runner
    for runner in (
        Runner("TorchScriptCPU", "torchscript", "cpu", "torch_plain", plain=True),
        Runner("TorchScriptCUDA", "torchscript", "cuda", "torch_plain", plain=True),
        Runner("TorchScriptCUDAGraph", "torchscript", "cuda", "cuda_graph"),
        Runner(
            "TorchExportedProgramCPU", "torch-exportedprogram", "cpu", "torch_plain", plain=True
        ),
        Runner(
            "TorchExportedProgramCUDA", "torch-exportedprogram", "cuda", "torch_plain", plain=True
        ),
        Runner("TorchCompileCPU", "torch-exportedprogram", "cpu", "torch_compile"),
        Runner("TorchCompileCUDA", "torch-exportedprogram", "cuda", "torch_compile"),
        Runner("AOTInductorCPU", "torch-exportedprogram", "cpu", "aot_inductor", autocast=False),
        Runner("AOTInductorCUDA", "torch-exportedprogram", "cuda", "aot_inductor", autocast=False),
        Runner("OnnxCPU", "onnx", "cpu", "onnx_runtime", ("float32",), autocast=False, plain=True),
        Runner("OnnxCUDA", "onnx", "cuda", "onnx_runtime", _NO_BFLOAT, autocast=False, plain=True),
        Runner("OnnxTensorRT", "onnx", "cuda", "tensorrt", _NO_BFLOAT, autocast=False),
    )
}


FIX_NAMES = (
    *("onnx-runtime", "unused-tokens", "onnx-fusion", "separate-layer-norm", "onnx-float16"),
    *("int8-dynamic", "int8-static"),
    *("zero-subnormals", "half-precision", "bfloat16", "channels-last", "fused-attention"),
    *("freeze", "tf32", "cuda-graph", "aot-inductor", "torch-compile"),
    *("torch-compile-reduce-overhead", "torch-compile-max-autotune"),
)
"""What `fixes.only` and `fixes.skip` take. A test holds it equal to the profiler's own list."""


def runner_for(runtime: str, device: DeviceKind) -> Runner:
    return {(r.runtime, r.device): r for r in RUNNERS.values()}[runtime, device]


def plain_runner(format: Format, device: DeviceKind) -> Runner:
    return {(r.format, r.device): r for r in RUNNERS.values() if r.plain}[format, device]


def converts_to(source: Format, target: Format) -> bool:
    """Nothing turns ONNX back into a torch model."""
    return is_torch(source) or source == target


def is_torch(format: Format) -> bool:
    return format != "onnx"
