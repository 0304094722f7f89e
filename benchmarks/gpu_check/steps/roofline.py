"""The worker's peaks are a roof: a large product comes near them, and does not pass them."""

import torch
from torch import nn

from benchmarks.gpu_check.rig import Rig
from harness.models.networks import trace

SECONDS = 15


def run(rig: Rig) -> None:
    width, rows = (64, 64) if rig.rehearsal else (4096, 8192)
    net = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
    path = trace(rig.folder / "wide.pt", net, torch.ones(1, width))
    report = rig.profile(path, {"batch_sizes": [rows]})
    roofline = report.layer_pass.roofline
    rig.expect(roofline, "The worker measured its device's peaks")
    if roofline is None:
        return
    rig.record(**roofline.model_dump())
    rig.expect_of_card(
        0.7 < roofline.share < 1.1 and roofline.bound == "compute",
        f"Two large products reach {roofline.share:.0%} of the roofline, bound by {roofline.bound}",
    )
    relu = next(layer for layer in report.layers if layer.path == "1")
    share = relu.roofline_share or 0
    rig.expect_of_card(
        share > 0.6 and relu.bound == "memory",
        f"The ReLU between them reaches {share:.0%}, bound by {relu.bound}",
    )
