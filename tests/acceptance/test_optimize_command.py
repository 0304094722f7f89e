"""`batchgauge optimize`, and the `dataset` part, through a real service on the fake clock."""

import os
import subprocess
import sys

import httpx
import numpy as np
import pytest
import torch
from torch import nn

import batchgauge
from harness.models.networks import QUICK, trace
from harness.service import COMMAND, embedded_service


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("optimize")
    trace(folder / "model.pt", nn.Linear(256, 256), torch.ones(1, 256))
    np.savez(folder / "rows.npz", np.random.default_rng(0).normal(size=(80, 256)))
    with embedded_service(folder, BATCHGAUGE_CHILD_MODULE="harness.children.fake_clock") as running:
        yield running


def optimize(service, *arguments):
    quick = [f"--set={key}={value}" for key, value in QUICK.items()]
    command = [*COMMAND, "optimize", "model.pt", "--batch-sizes=2", "--set=fixes.only=int8-dynamic"]
    environment = os.environ | {"BATCHGAUGE_URL": service.url}
    return subprocess.run(
        [*command, *quick, *arguments],
        cwd=service.folder,
        env=environment,
        capture_output=True,
        text=True,
    )


def test_it_writes_the_model_and_a_script_that_runs(service):
    done = optimize(service, "--dataset=rows.npz", "--min-quality=0.99", "--to=out")
    assert done.returncode == 0, done.stderr
    model, script = sorted((service.folder / "out").iterdir())
    assert (model.name, script.name) == ("fixed-int8-dynamic.onnx", "run-int8-dynamic.py")
    assert "array([[" in subprocess.check_output([sys.executable, "-I", script], text=True)


def test_without_rows_it_writes_nothing_and_says_what_to_send(service):
    done = optimize(service, "--to=nothing")
    assert done.returncode == 3 and not (service.folder / "nothing").exists()
    assert "dataset" in done.stdout


def test_a_form_takes_several_dataset_files_and_names_a_bad_one(service):
    model, rows = ((service.folder / name).read_bytes() for name in ("model.pt", "rows.npz"))

    def post(*datasets):
        files = [("package", model), ("baseline", model), *(("dataset", d) for d in datasets)]
        config = "{repeat: 3, quality: {min: 0.99}, gate: {max_slowdown_percent: 50}}"
        return httpx.post(f"{service.url}/jobs", files=files, data={"config": config}).json()

    assert "Dataset file 2" in post(rows, rows[:999])["detail"]
    with batchgauge.Client(service.url) as client:
        job = client.job(post(rows, rows)["id"]).wait()
        assert (job.verdict, job.report().comparison.quality.rows) == ("pass", 160)
