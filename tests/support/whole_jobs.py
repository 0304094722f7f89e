"""Real jobs that together use each library and program that an installation must have."""

import torch

from harness.models.networks import QUICK, export, mlp, trace


def run_a_job_of_each_kind(client, folder):
    example = torch.randn(2, 8)
    trace(folder / "model.pt", mlp(), example)
    export(folder / "model.pt2", mlp(), example)
    runners = {
        "model.pt": ["TorchScriptCPU", "OnnxCPU"],
        "model.pt2": ["TorchExportedProgramCPU", "OnnxCPU", "TorchCompileCPU"],
    }
    for name, wanted in runners.items():
        job = client.submit(folder / name, QUICK | {"batch_sizes": [2], "runners": wanted}).wait()
        assert job.status == "succeeded", (job.error, job.logs())
        models = job.results().models.values()
        statuses = {key: runner.status for model in models for key, runner in model.runners.items()}
        assert statuses == dict.fromkeys(wanted, "OK"), job.report_text("markdown") + job.logs()
    return job
