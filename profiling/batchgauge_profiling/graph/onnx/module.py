"""An ONNX file as a torch module, for every call to it that is not timed."""

import importlib
from pathlib import Path
from typing import Any

import torch
from torch import nn

from batchgauge_profiling.graph.onnx.file import OnnxFile

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "default": "ORT_ENABLE_ALL",
}


class OnnxModule(nn.Module):
    """It takes tensors on any device, and gives arrays by name."""

    def __init__(self, path: Path, device: torch.device) -> None:
        super().__init__()
        self.file, self.device = OnnxFile.read(path), device
        self.session: Any = self.open(path, "default")

    def forward(self, *tensors: torch.Tensor) -> dict[str, Any]:
        self.session = self.session or self.open(self.file.path, "default")
        outputs = self.session.run(None, self.feeds(tensors))
        return dict(zip(self.file.outputs, outputs, strict=True))

    def feeds(self, tensors: Any) -> dict[str, Any]:
        arrays = (tensor.numpy(force=True) for tensor in tensors)
        return dict(zip(self.file.inputs, arrays, strict=True))

    def open(self, path: Path, optimization: str, profile: Path | None = None) -> Any:
        runtime = importlib.import_module("onnxruntime")
        options = runtime.SessionOptions()
        level = getattr(runtime.GraphOptimizationLevel, LEVELS[optimization])
        options.graph_optimization_level = level
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 3
        if profile is not None:
            options.enable_profiling, options.profile_file_prefix = True, str(profile)
        on_gpu = self.device.type == "cuda" and CUDA in runtime.get_available_providers()
        providers = [(CUDA, {"use_tf32": 0}), CPU] if on_gpu else [CPU]
        return runtime.InferenceSession(str(path), options, providers=providers)
