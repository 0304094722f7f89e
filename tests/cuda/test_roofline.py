"""The roofline on a GPU. The stand-in's times only steer the code."""

import pytest
import torch
from torch import nn

from harness.models.networks import QUICK, trace


def test_a_convolution_is_held_against_the_peak_of_tf32(gpu, tmp_path):
    path = trace(tmp_path / "m.pt", nn.Conv2d(128, 128, 5, padding=2), torch.ones(1, 128, 16, 16))
    report = gpu.run(path, QUICK | {"batch_sizes": [1]}).report
    roofline = report.layer_pass.roofline
    rates = roofline.peaks.flops_per_s
    assert set(rates) == {"float32", "float64", "tf32", "float16", "bfloat16"}
    assert roofline.peaks.threads is None and roofline.time_ms == report.points[0].p50_latency
    compute_s = report.layer_pass.flops / rates["tf32"]
    memory_s = 4 * 128 * (128 * 25 + 1 + 2 * 256) / roofline.peaks.bytes_per_s
    assert roofline.share == pytest.approx(1000 * max(compute_s, memory_s) / roofline.time_ms)
    # The stand-in has no CUPTI, and the host's times say nothing of a layer's kernels.
    assert [layer.roofline_share for layer in report.layers] == [None]
