"""Harmless models that misbehave, through the real child in the real sandbox."""

from pathlib import Path

import pytest
import torch

from batchgauge import Client
from batchgauge_worker.sandbox import PROTECTIONS
from harness.service import embedded_service
from tests.support.cases import build_case
from tests.support.sandbox import needs_sandbox

pytestmark = needs_sandbox

QUICK = {"inputs": [{"name": "x", "shape": [1, 8]}], "batch_sizes": [1], "repeat": 5}
MAX_LOG_BYTES = 200_000


class Passes(torch.nn.Module):
    def __init__(self, path: str = ""):
        super().__init__()
        self.path = path

    def forward(self, x):
        return x + 1

    @torch.jit.export
    def __getstate__(self) -> tuple[str, bool]:
        return self.path, self.training


class SpinsOnLoad(Passes):
    @torch.jit.export
    def __setstate__(self, state: tuple[str, bool]) -> None:
        self.path, self.training = state
        x = torch.ones(1)
        while bool(x.abs().sum() > 0):
            x = x.neg()
        self.training = bool(x.sum() > 0)


class ReadsOnLoad(Passes):
    @torch.jit.export
    def __setstate__(self, state: tuple[str, bool]) -> None:
        self.path, self.training = state
        print(torch.from_file(self.path, False, 6, dtype=torch.uint8))


class FillsItsFolder(torch.nn.Module):
    def forward(self, x):
        number = 0
        while number >= 0:
            torch.save(torch.zeros(1 << 20), str(number))
            number = (number + 1) % 200
        return x


class EatsMemory(torch.nn.Module):
    def forward(self, x):
        held = [torch.full([1 << 24], float(number)) for number in range(24)]
        while bool(x.abs().sum() >= 0):
            x = x.neg()
        return x + held[int(x.sum())].sum()


class FloodsItsLog(torch.nn.Module):
    def forward(self, x):
        while bool(x.abs().sum() >= 0):
            print(x)
        return x


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    limits = {
        "BATCHGAUGE_SANDBOX": "required",
        "BATCHGAUGE_MAX_LOG_BYTES": MAX_LOG_BYTES,
        "BATCHGAUGE_MAX_JOB_DISK_BYTES": 512 << 20,
        "BATCHGAUGE_MAX_JOB_MEMORY_BYTES": 1400 << 20,
    }
    with embedded_service(tmp_path_factory.mktemp("confined"), **limits) as started:
        yield started


def run(service, model: Path, config):
    with Client(service.url) as client:
        job_id = client.submit(model, config).wait().id
    job = service.http.get(f"/jobs/{job_id}").json()
    report = service.http.get(f"/jobs/{job_id}/report").json()
    assert (report["environment"]["isolation"], job["attempts"]) == (list(PROTECTIONS), 1)
    return job, report, service.http.get(f"/jobs/{job_id}/logs").text


def saved(module, folder):
    torch.jit.script(module).save(folder / "model.pt")
    return folder / "model.pt"


@pytest.mark.parametrize(
    ("module", "timeout_s", "code"),
    [
        (SpinsOnLoad, 1, "timeout"),
        (FillsItsFolder, 60, "disk_limit"),
        (EatsMemory, 60, "memory_limit"),
        (FloodsItsLog, 60, "log_limit"),
    ],
)
def test_a_model_that_breaks_a_limit_fails_with_the_cause(
    service, tmp_path, module, timeout_s, code
):
    job, _, log = run(service, saved(module(), tmp_path), QUICK | {"timeout_s": timeout_s})
    assert (job["status"], job["error"]["code"]) == ("failed", code)
    assert len(log) <= MAX_LOG_BYTES


def test_a_model_that_spins_in_forward_times_out(service, tmp_path):
    case = build_case("spins_in_forward", tmp_path)
    job, _, _ = run(service, case.path, case.config | {"timeout_s": 2})
    assert job["error"]["code"] == "timeout"


def test_a_model_cannot_write_a_file_as_it_loads(service, tmp_path):
    case = build_case("writes_file_on_load", tmp_path)
    job, _, _ = run(service, case.path, case.config)
    # `torch.save` says nothing when it cannot write, so the model goes on.
    assert (job["status"], case.stray_file.exists()) == ("succeeded", False)
    torch.jit.load(case.path)
    assert case.stray_file.exists()


def test_a_model_cannot_read_the_database(service, tmp_path):
    model = saved(ReadsOnLoad(str(service.data_dir / "batchgauge.db")), tmp_path)
    job, _, log = run(service, model, QUICK)
    assert "Permission denied" in job["error"]["message"] + log


def test_what_a_model_prints_goes_to_its_log(service, tmp_path):
    case = build_case("prints_each_call", tmp_path)
    job, report, log = run(service, case.path, case.config | {"repeat": 5})
    assert (job["status"], len(report["points"])) == ("succeeded", 3)
    assert "shape is [4, " in log


@pytest.mark.parametrize("runner", ["OnnxCPU", "TorchCompileCPU"])
def test_compilers_work_inside(service, tmp_path, runner):
    mlp = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU()).eval()
    torch.jit.trace(mlp, torch.zeros(1, 8)).save(tmp_path / "mlp.pt")
    config = {"runners": [runner], "batch_sizes": [1], "repeat": 5}
    job, report, log = run(service, tmp_path / "mlp.pt", config)
    assert job["status"] == "succeeded", (job["error"], log)
    assert [(r["runner"], r["status"]) for r in report["runners"]] == [(runner, "OK")]
