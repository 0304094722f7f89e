"""An uploaded ONNX file runs on the CUDA provider, as it is and in float16."""

import torch

from benchmarks.gpu_check.reports import expect_every_point
from benchmarks.gpu_check.rig import QUICK, Rig
from harness.models.networks import conv_stack, export_onnx

SECONDS = 25


def run(rig: Rig) -> None:
    rig.require_libraries("onnx", "onnxruntime")
    side = 8 if rig.rehearsal else 128
    path = export_onnx(rig.folder / "m.onnx", conv_stack(4), torch.ones(2, 16, side, side))
    report = rig.profile(path, QUICK | {"batch_sizes": [1, 8]})
    expect_every_point(rig, "ONNX", report, 2)
    runner, warnings = report.runners[0].runner, {notice.code for notice in report.warnings}
    rig.expect(runner == f"Onnx{rig.kind.upper()}", f"It ran on {runner}")
    rig.expect(sum(layer.flops > 0 for layer in report.layers) == 4, "Each convolution is a layer")
    rig.expect_of_card("runner_fell_back" not in warnings, "No operator ran on the CPU")
    rig.record(layers_have_device_time="no_device_time" not in warnings)
    if rig.kind == "cuda":
        half = rig.profile(path, QUICK | {"batch_sizes": [8], "dtype": "float16"})
        error = half.runners[0].output_error
        rig.expect_of_card(error is not None and error < 0.02, f"float16's output error is {error}")
