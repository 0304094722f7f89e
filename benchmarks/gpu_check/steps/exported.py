"""A .pt2 runs on the worker's device, whether it was exported on a CPU or on the GPU."""

from pathlib import Path

from torch.export import Dim

from benchmarks.gpu_check import models
from benchmarks.gpu_check.reports import expect_every_point
from benchmarks.gpu_check.rig import QUICK, Rig
from harness.models.networks import export

SECONDS = 30


def export_on(device: str, small: bool, path: Path) -> Path:
    batched = ({0: Dim.AUTO}, {0: Dim.AUTO})
    model = models.transformer(small=small).to(device)
    return export(path, model, *models.tokens(device), dynamic_shapes=batched)


def run(rig: Rig) -> None:
    for device in dict.fromkeys(["cpu", rig.kind]):
        path = rig.folder / f"from-{device}.pt2"
        rig.on_device(export_on, device, rig.rehearsal, path)
        report = rig.profile(path, QUICK | {"batch_sizes": [2, 8]})
        expect_every_point(rig, f"Exported on {device}", report, 2)
        runner = report.runners[0].runner
        rig.expect(runner == f"TorchExportedProgram{rig.kind.upper()}", f"It ran on {runner}")
