"""Every runner of the device gives the upload's outputs, with and without the copies."""

from batchgauge.config.runners import RUNNERS
from benchmarks.gpu_check.rig import QUICK, Rig
from harness.models.networks import TextEncoder, text_example, trace

SECONDS = 60

_OWN_KERNELS = ("TorchCompileCUDA", "OnnxCUDA", "OnnxTensorRT")
"""Only a real card computes values for these."""


def run(rig: Rig) -> None:
    names = [runner.name for runner in RUNNERS.values() if runner.device == rig.kind]
    path = trace(rig.folder / "text.pt", TextEncoder(), *text_example())
    timings = {"compute": names}
    if rig.kind == "cuda":  # Compiling takes too long to do twice.
        timings["end_to_end"] = [name for name in names if name != "TorchCompileCUDA"]
    for timing, runners in timings.items():
        config = QUICK | {"runners": runners, "batch_sizes": [3], "timing": timing}
        for outcome in rig.profile(path, config).runners:
            text = f"{outcome.runner} ({timing}) is {outcome.status}"
            # A runner is SKIPPED only for a library that the host lacks.
            rig.expect(outcome.status != "FAIL", f"{text}. {outcome.reason or ''}".strip())
            if outcome.status == "OK" and not outcome.as_uploaded:
                error = outcome.output_error
                expect = rig.expect_of_card if outcome.runner in _OWN_KERNELS else rig.expect
                expect(error is not None and error < 0.01, f"Its output error is {error}")
