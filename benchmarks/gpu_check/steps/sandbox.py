"""The driver works inside the sandbox, and the sandbox still holds around it."""

import torch
from torch import Tensor, nn

from benchmarks.gpu_check.rig import QUICK, Rig
from harness.models.networks import script

SECONDS = 12


class ReadsAFile(nn.Module):
    def __init__(self, path: str) -> None:
        super().__init__()
        self.path = path

    def forward(self, x: Tensor) -> Tensor:
        return x + torch.from_file(self.path, False, 1, dtype=torch.uint8).to(x.device)


def run(rig: Rig) -> None:
    config = QUICK | {"inputs": [{"shape": [1, 8]}], "batch_sizes": [1]}
    report = rig.profile(script(rig.folder / "linear.pt", nn.Linear(8, 8)), config)
    isolation = report.environment.isolation
    rig.record(isolation=isolation)
    rig.expect(isolation, f"A job ran under {', '.join(isolation) or 'no isolation'}")
    if "landlock:reads" not in isolation:
        return
    private = rig.folder / "private.txt"
    private.write_text("No job may read this.")
    error = rig.submit(script(rig.folder / "reads.pt", ReadsAFile(str(private))), config).error
    rig.expect(
        error and "Permission denied" in error.message, "A model cannot read a file outside its job"
    )
