"""A network of ResNet-50's shape runs through cuDNN, in float32 and under autocast."""

import torch

from benchmarks.gpu_check.models import resnet50
from benchmarks.gpu_check.reports import expect_close_outputs, expect_every_point, traced_names
from benchmarks.gpu_check.rig import QUICK, Rig
from harness.models.networks import trace

SECONDS = 40


def run(rig: Rig) -> None:
    width, pixels, sizes = (2, 32, [1, 2]) if rig.rehearsal else (64, 224, [1, 32])
    path = trace(rig.folder / "resnet50.pt", resnet50(width), torch.ones(1, 3, pixels, pixels))
    job = rig.succeeded(rig.submit(path, {"batch_sizes": sizes} | (QUICK if rig.rehearsal else {})))
    report = job.report()
    expect_every_point(rig, "float32", report, 2)
    timed = [layer for layer in report.layers if layer.type == "Conv2d" and layer.time_ms > 0]
    rig.expect(len(timed) == 53, f"{len(timed)} of 53 convolutions have a time")
    rules = {finding.rule for finding in job.audit().findings}
    rig.expect("conv-bn-fold" in rules, f"The audit finds {', '.join(sorted(rules))}")
    rig.expect_of_card(
        "aten::cudnn_convolution" in traced_names(rig, job, "cpu_op"), "cuDNN ran the convolutions"
    )
    one, many = (point.throughput for point in report.points)
    rig.expect_of_card(
        many > one, f"{one:.0f} images a second at batch 1, and {many:.0f} at batch {sizes[1]}"
    )

    report = rig.profile(path, QUICK | {"batch_sizes": sizes[1:], "autocast": True})
    expect_every_point(rig, "autocast", report, 1)
    expect_close_outputs(rig, "autocast", report)
