"""The one table of which runner, format, device and dtype go together."""

from dataclasses import dataclass
from typing import Literal

DeviceKind = Literal["cpu", "cuda"]
Format = Literal["torchscript", "onnx", "torch-exportedprogram"]
Precision = Literal["float32", "float16", "bfloat16"]
Engine = Literal["script", "cuda_graph", "exported", "compile", "onnx", "tensorrt"]

_ANY: tuple[Precision, ...] = ("float32", "float16", "bfloat16")
_NO_BFLOAT: tuple[Precision, ...] = ("float32", "float16")


@dataclass(frozen=True)
class Runner:
    name: str
    format: Format
    device: DeviceKind
    engine: Engine
    dtypes: tuple[Precision, ...] = _ANY
    autocast: bool = True
    plain: bool = False
    """The default runner of its format on its device."""


RUNNERS = {
    runner.name: runner
    for runner in (
        Runner("TorchScriptCPU", "torchscript", "cpu", "script", plain=True),
        Runner("TorchScriptCUDA", "torchscript", "cuda", "script", plain=True),
        Runner("TorchScriptCUDAGraph", "torchscript", "cuda", "cuda_graph"),
        Runner("TorchExportedProgramCPU", "torch-exportedprogram", "cpu", "exported", plain=True),
        Runner("TorchExportedProgramCUDA", "torch-exportedprogram", "cuda", "exported", plain=True),
        Runner("TorchCompileCPU", "torch-exportedprogram", "cpu", "compile"),
        Runner("TorchCompileCUDA", "torch-exportedprogram", "cuda", "compile"),
        Runner("OnnxCPU", "onnx", "cpu", "onnx", ("float32",), autocast=False, plain=True),
        Runner("OnnxCUDA", "onnx", "cuda", "onnx", _NO_BFLOAT, autocast=False, plain=True),
        Runner("OnnxTensorRT", "onnx", "cuda", "tensorrt", _NO_BFLOAT, autocast=False),
    )
}


def runner_for(engine: Engine, device: DeviceKind) -> Runner:
    return next(r for r in RUNNERS.values() if r.engine == engine and r.device == device)


def plain_runner(format: Format, device: DeviceKind) -> Runner:
    return next(r for r in RUNNERS.values() if r.plain and (r.format, r.device) == (format, device))
