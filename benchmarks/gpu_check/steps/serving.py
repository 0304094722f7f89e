"""A serving plan is found and proved under load, and its Triton repository reads back."""

import torch

from batchgauge.serving import TRITON_REPOSITORY
from benchmarks.gpu_check.models import linear_stack
from benchmarks.gpu_check.rig import QUICK, Rig, StepFailed
from harness.models.networks import trace

SECONDS = 40


def run(rig: Rig) -> None:
    # On a card the weights take about 1 ms to read, which keeps the rate within the generator's.
    width, limit_ms = (32, 400) if rig.rehearsal else (8192, 20)
    model = linear_stack(width, layers=1)
    path = trace(rig.folder / "served.pt", torch.nn.Sequential(*[model] * 12), torch.ones(1, width))
    serving = {"max_p99_latency_ms": limit_ms, "max_time_s": 10 if rig.rehearsal else 30}
    job = rig.succeeded(rig.submit(path, QUICK | {"max_batch_size": 8, "serving": serving}))
    if (found := job.report().serving) is None:
        raise StepFailed(f"The job gave no plan: {job.report().warnings}")
    rig.record(serving=found.model_dump())
    runs = [point for point in found.curve if point.source == "measured"]
    rig.expect(runs, f"{len(runs)} runs under load, for a rate of {found.max_request_rate:g}/s")
    if rig.kind == "cuda":
        rig.expect("2 instances slow each other" in job.logs(), "Two instances ran side by side")
    rig.expect_of_card(found.plan.max_batch_size > 1, f"The plan batches: {found.plan}")
    p99 = found.measured_p99_latency_ms
    rig.expect_of_card(p99 and p99 <= limit_ms, f"A run proved the rate, with a p99 of {p99} ms")
    again = rig.profile(job.download(TRITON_REPOSITORY, rig.folder), QUICK)
    rig.expect(all(point.measured for point in again.points), "The download runs as an upload")
