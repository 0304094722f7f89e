"""CUPTI's kernel records give each layer its own time, and the layers add up to the call."""

import torch
from torch import nn

from benchmarks.gpu_check.models import millisecond_model
from benchmarks.gpu_check.reports import traced_names, warning_codes
from benchmarks.gpu_check.rig import Rig
from harness.models.networks import trace

SECONDS = 15


def run(rig: Rig) -> None:
    sized = millisecond_model(rig)
    # In a small product, the last tiles leave part of the GPU idle, and time would not follow work.
    rows, width = 4 * sized.rows, sized.width
    # The host launches every layer equally fast, so only the device's times single out layer 2.
    shapes = [(1, 1), (1, 2), (2, 2), (2, 1), (1, 1)]
    net = nn.Sequential(*(nn.Linear(a * width, b * width) for a, b in shapes))
    path = trace(rig.folder / "uneven.pt", net, torch.ones(1, width))
    job = rig.succeeded(rig.submit(path, sized.config | {"batch_sizes": [rows]}))
    report = job.report()

    flops = 2 * rows * width**2 * sum(a * b for a, b in shapes)
    rig.expect(report.layer_pass.flops == flops, f"{report.layer_pass.flops} of {flops} FLOPs")
    times = {layer.path: layer.time_ms for layer in report.layers}
    rig.record(layer_ms=times)
    rig.expect(all(times.get(str(n)) for n in range(len(shapes))), "Every layer has a time")
    kernels = traced_names(rig, job, "kernel")
    rig.expect_of_card(
        len(kernels) >= len(shapes) and "no_device_time" not in warning_codes(report),
        f"The trace holds {len(kernels)} kernels",
    )
    total = sum(times.values())
    rig.expect_of_card(
        abs(times["2"] / total - 0.4) < 0.08,
        f"The layer with 40% of the work has {times['2'] / total:.0%} of the time",
    )
    latency = report.points[0].p50_latency
    rig.expect_of_card(
        abs(total / latency - 1) < 0.15, f"The layers add up to {total:.3f} of {latency:.3f} ms"
    )
