"""A transformer that was traced on a CPU runs at two lengths, in float32 and in 16 bits."""

from benchmarks.gpu_check import models
from benchmarks.gpu_check.reports import expect_close_outputs, expect_every_point, warning_codes
from benchmarks.gpu_check.rig import QUICK, Rig
from harness.models.networks import trace

SECONDS = 25


def run(rig: Rig) -> None:
    model = models.transformer(small=rig.rehearsal)
    path = trace(rig.folder / "transformer.pt", model, *models.tokens())
    config = QUICK | {
        "inputs": [{"name": name, "shape": [1, "seq"]} for name in ("input_ids", "attention_mask")],
        "dims": {"seq": [32, 128]},
        "batch_sizes": [1, 8],
    }
    report = rig.profile(path, config)
    expect_every_point(rig, "float32", report, 4)
    if rig.kind == "cuda":
        rig.expect(
            "device_retargeted" in warning_codes(report),
            "The positions, which the trace makes on the CPU, were moved with a warning",
        )
    report = rig.profile(path, config | {"dtype": "float16"})
    expect_every_point(rig, "float16", report, 4)
    expect_close_outputs(rig, "float16", report)
