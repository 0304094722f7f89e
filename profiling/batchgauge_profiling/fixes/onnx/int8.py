"""int8 through ONNX Runtime's quantizer, with a scale for each channel of the weights."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from batchgauge_profiling.fixes.base import (
    NOT_FLOAT32,
    RewriteContext,
    Situation,
    not_applicable,
)
from batchgauge_profiling.fixes.onnx.base import OnnxFix, is_large, operators
from batchgauge_profiling.fixes.onnx.sensitivity import rank_layers, weighted_nodes

_DYNAMIC_OPERATORS = ["MatMul", "Attention", "LSTM"]
"""Not convolutions, whose dynamic kernel is slower than float32's."""
_LEAST_SHARE = 0.15
"""With fewer weights than this beside the convolutions', only a classifier's head would change."""
_BETWEEN_CONVOLUTIONS = [
    "Add",
    "Relu",
    "Clip",
    "MaxPool",
    "AveragePool",
    "GlobalAveragePool",
    "Concat",
]
"""In int8 too, so that a chain of convolutions is not converted back and forth."""


@dataclass(frozen=True)
class _Int8(OnnxFix):
    float_layers: tuple[str, ...] = ()
    reduce_range: bool = False
    """Seven-bit weights, for a CPU whose int8 products can overflow."""
    lossy = True
    layer_types: ClassVar[tuple[str, ...]]

    def skip_reason(self, situation: Situation) -> str | None:
        if situation.on_gpu:
            return "ONNX Runtime's int8 kernels are for CPUs."
        return None if situation.is_float32 else NOT_FLOAT32

    def sensitive_layers(self, source: Path, context: RewriteContext) -> dict[str, str]:
        model = self.load(source)
        return rank_layers(model, weighted_nodes(model, self.layer_types), context.calibration())

    def keeping(self, layers: tuple[str, ...]) -> Self:
        return replace(self, float_layers=layers)

    def _load_with_layers(self, source: Path) -> Any:
        model = self.load(source)
        if not weighted_nodes(model, self.layer_types):
            raise not_applicable("The model has no layer that it would quantize.")
        return model

    def _options(self, source: Path) -> dict[str, Any]:
        # The quantizer turns a Gemm into a MatMul of this name.
        kept = [name + suffix for name in self.float_layers for suffix in ("", "_MatMul")]
        return {
            "per_channel": True,
            "reduce_range": self.reduce_range,
            "nodes_to_exclude": kept,
            "use_external_data_format": is_large(source),
        }


@dataclass(frozen=True)
class DynamicInt8(_Int8):
    name = "int8-dynamic"
    title = "Quantize to int8, with ranges found at each call"
    layer_types = ("MatMul", "Gemm", "Attention")

    def rewrite(self, source: Path, target: Path, context: RewriteContext) -> None:
        model = self._load_with_layers(source)
        if _weights(model, self.layer_types) < _LEAST_SHARE * _weights(model, ("Conv",)):
            raise not_applicable("The model is nearly all convolutions: see `int8-static`.")
        import onnx
        from onnxruntime.quantization import quantize_dynamic

        extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}  # Fused operators have no types.
        quantize_dynamic(
            model, target, _DYNAMIC_OPERATORS, extra_options=extra, **self._options(source)
        )

    def code(self) -> str | None:
        if self.float_layers:  # Another export would name them differently.
            return None
        return (
            "from onnxruntime.quantization import quantize_dynamic\n\n"
            f'quantize_dynamic(\n    path, path := "model-int8.onnx", {_DYNAMIC_OPERATORS!r},\n'
            f"    per_channel=True, reduce_range={self.reduce_range},\n)"
        )


@dataclass(frozen=True)
class StaticInt8(_Int8):
    name = "int8-static"
    title = "Quantize to int8, with ranges calibrated on the dataset"
    layer_types = ("Conv", "MatMul", "Gemm")

    def rewrite(self, source: Path, target: Path, context: RewriteContext) -> None:
        model = self._load_with_layers(source)
        import onnx
        from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

        batches = context.calibration()

        class Reader(CalibrationDataReader):  # type: ignore[misc]
            def get_next(self) -> dict[str, Any] | None:
                feeds = next(batches, None)
                return feeds and {name: tensor.numpy() for name, tensor in feeds.items()}

        is_convolutional = "Conv" in operators(model) and not operators(model) & {
            "LayerNormalization",
            "SkipLayerNormalization",
        }
        between = _BETWEEN_CONVOLUTIONS if is_convolutional else []
        chosen = [node.name for node in weighted_nodes(model, self.layer_types)]
        chosen += [node.name for node in model.graph.node if node.op_type in between]
        quantize_static(
            model,
            target,
            Reader(),
            op_types_to_quantize=[*self.layer_types, *between],
            nodes_to_quantize=chosen,
            activation_type=QuantType.QUInt8,
            extra_options={
                "OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"],
                "DefaultTensorType": onnx.TensorProto.FLOAT,
            },
            **self._options(source),
        )

    def code(self) -> None:
        return None


def _weights(model: Any, layer_types: tuple[str, ...]) -> int:
    used = {name for node in weighted_nodes(model, layer_types) for name in node.input}
    return sum(math.prod(tensor.dims) for tensor in model.graph.initializer if tensor.name in used)
