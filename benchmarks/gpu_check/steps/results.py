"""The main job: a traced file goes in, and ProfilingResults come out."""

import torch

from benchmarks.gpu_check.rig import Rig
from harness.models.networks import mlp, trace

SECONDS = 10


def run(rig: Rig) -> None:
    path = trace(rig.folder / "mlp.pt", mlp(), torch.ones(2, 8))
    job = rig.succeeded(rig.submit(path, {"batch_sizes": [1, 8]}))
    ((name, runner),) = job.results().models["torchscript"].runners.items()
    rig.expect(
        (name, runner.status) == (f"TorchScript{rig.kind.upper()}", "OK"),
        f"{name} is {runner.status}",
    )
    points = runner.detailed[0]
    rig.expect([point.batch_size for point in points] == [1, 8], "Both batch sizes have results")
    rig.expect(
        all(0 < point.p50_latency <= point.p99_latency for point in points),
        f"The median latency at batch 1 is {points[0].p50_latency:.4f} ms",
    )
    rig.expect(job.audit(), "The job has an audit")
    rig.record(environment=job.report().environment.model_dump())
