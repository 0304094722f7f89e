"""TensorRT, through ONNX Runtime's provider."""

import os

from batchgauge.config.runners import Runner
from batchgauge.config.schema import Config
from batchgauge_profiling.fixes.base import Recipe
from batchgauge_profiling.graph.onnx.module import CUDA
from batchgauge_profiling.runtimes.base import Variant
from batchgauge_profiling.runtimes.onnx_runtime import OnnxRuntime
from batchgauge_profiling.system.devices import Device

TENSORRT = "TensorrtExecutionProvider"


class TensorRtRuntime(OnnxRuntime):
    def __init__(self, variant: Variant, device: Device, config: Config) -> None:
        if not variant.recipe.tf32:
            os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # The provider has no option for this.
        super().__init__(variant, device, config)

    @classmethod
    def providers(cls, runner: Runner) -> list[str]:
        return [TENSORRT, CUDA]

    @classmethod
    def triton_accelerators(cls, recipe: Recipe) -> dict[str, dict[str, object]]:
        precision = "FP16" if recipe.dtype == "float16" else "FP32"
        return {"tensorrt": {"precision_mode": precision}, **super().triton_accelerators(recipe)}

    def provider_options(self, provider: str) -> dict[str, object]:
        options = super().provider_options(provider)
        if provider == TENSORRT:
            del options["use_tf32"]
            options["trt_fp16_enable"] = self.variant.recipe.dtype == "float16"
        return options


RUNTIME = TensorRtRuntime
