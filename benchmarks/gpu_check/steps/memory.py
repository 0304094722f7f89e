"""Peak memory is what the model allocates, and running out ends a sweep and not the job."""

import torch
from torch import Tensor, nn

from batchgauge.limits import MIB
from benchmarks.gpu_check.rig import QUICK, Rig
from harness.models.networks import script

SECONDS = 11


class Hungry(nn.Module):
    """Takes 128 MiB for each row, and from 4 rows on more than any device has."""

    def forward(self, x: Tensor) -> Tensor:
        size = x.size(0) * (1 << 25) if x.size(0) < 4 else 1 << 55
        return x + torch.ones(size, device=x.device).sum()


def run(rig: Rig) -> None:
    config = QUICK | {"inputs": [{"shape": [1, 4]}], "throughput_cutoff_threshold": None}
    *fitting, last = rig.profile(script(rig.folder / "hungry.pt", Hungry()), config).points
    rig.expect(
        (last.batch_size, last.status) == (4, "out_of_memory"),
        f"The sweep ended at batch {last.batch_size} with {last.status}",
    )
    for point in fitting:
        peak, expected = point.peak_memory_bytes / MIB, 128 * point.batch_size
        rig.expect(abs(peak - expected) < 32, f"A peak of {peak:.0f} MiB for {expected} allocated")
