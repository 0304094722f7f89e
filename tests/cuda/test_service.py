"""Jobs on the CUDA path, from POST to results, through the real service, worker and sandbox."""

import json

import pytest
import torch
from torch import nn

from batchgauge import Client
from batchgauge.config.runners import RUNNERS
from batchgauge.results import ProfilingResults
from harness.models import networks
from harness.service import Service, embedded_service
from harness.waiting import until
from tests.cuda.standin.card import UUID
from tests.support.release_sample import RELEASES, install, known_part, read
from tests.support.released_client import released_source, run_client_script, save_models

QUICK = networks.QUICK | {"batch_sizes": [2]}
CUDA_RUNNERS = [name for name, runner in RUNNERS.items() if runner.device == "cuda"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("service")


@pytest.fixture(scope="module")
def released(folder):
    """The service starts on the data folder of a release. This is what that release answered."""
    return install(RELEASES / "0.1.0.jobs.tar.gz", folder, f"sqlite:///{folder}/data/batchgauge.db")


@pytest.fixture(scope="module")
def running(card, folder, released):
    card.reset()
    variables = card.service_environment | {
        "BATCHGAUGE_DEFAULT_DEVICE": "",  # As a user starts it: the GPU is found.
        "BATCHGAUGE_GPU_WAIT_S": 0,
        "BATCHGAUGE_LOCK_DIR": folder / "locks",  # Every stand-in card has the same UUID.
    }
    with embedded_service(folder, **variables) as service:
        yield service


@pytest.fixture
def service(running, card):
    card.reset()
    return running


@pytest.fixture
def submit(service):
    with Client(service.url) as client:

        def submit(path, config, **files):
            job = client.submit(path, config, **files).wait(300)
            assert job.status == "succeeded", f"{job.error}\n{job.logs()}"
            return job

        yield submit


@pytest.fixture
def traced(tmp_path):
    return networks.trace(tmp_path / "model.pt", networks.mlp(), torch.ones(2, 8))


def stack(path, layers):
    torch.manual_seed(0)
    net = nn.Sequential(*(nn.Linear(8, 8) for _ in range(layers)))
    return networks.trace(path, net, torch.ones(2, 8))


def test_a_post_ends_in_profiling_results_on_torchscript_cuda(service, traced):
    posted = service.http.post(
        "/jobs",
        files={"package": traced.read_bytes()},
        data={"config": json.dumps({"batch_sizes": [1, 4]})},
    )
    assert posted.status_code == 202, posted.text
    route = f"/jobs/{posted.json()['id']}"
    job = service.http.get(route, params={"wait": 60}).json()
    assert job["status"] == "succeeded", job

    answer = service.http.get(f"{route}/results")
    ProfilingResults.model_validate_json(answer.text)
    (model,) = answer.json()["models"].values()
    assert list(model["runners"]) == ["TorchScriptCUDA"]
    runner = model["runners"]["TorchScriptCUDA"]
    assert runner["status"] == "OK"
    (points,) = runner["detailed"].values()
    assert [point["batch_size"] for point in points] == [1, 4]
    for point in points:
        assert 0 < point["p50_latency"] <= point["p99_latency"]
        assert point["avg_gpu_clock"] == 1500

    environment = service.http.get(f"{route}/report").json()["environment"]
    assert (environment["device_kind"], environment["device_id"]) == ("cuda", UUID)
    assert environment["device_name"] == "Stand-in H100"
    assert "seccomp:network" in environment["isolation"]


@pytest.mark.parametrize("name", [name for name in CUDA_RUNNERS if name != "OnnxTensorRT"])
def test_each_cuda_runner(submit, traced, card, name):
    report = submit(traced, QUICK | {"runners": [name]}).report()
    (outcome,) = report.runners
    assert (outcome.runner, outcome.status) == (name, "OK"), outcome.reason
    assert [(point.batch_size, point.measured) for point in report.points] == [(2, True)]
    assert (card.counts.captures > 0) == (name == "TorchScriptCUDAGraph")


def test_the_runner_whose_library_is_absent_is_skipped(submit, traced):
    job = submit(traced, QUICK | {"runners": ["TorchScriptCUDA", "OnnxTensorRT"]})
    assert job.results().models["onnx"].runners["OnnxTensorRT"].status == "SKIPPED"


@pytest.mark.parametrize(("layers", "verdict"), [(2, "pass"), (8, "fail")])
def test_a_gate_sees_work_that_only_the_gpu_does(submit, card, tmp_path, layers, verdict):
    """The card is in exclusive mode, where a second context at any moment would fail."""
    card.reset(kernel_us=2000, exclusive=True)
    old, new = stack(tmp_path / "old.pt", 2), stack(tmp_path / "new.pt", layers)
    job = submit(new, QUICK | {"gate": {"max_slowdown_percent": 100}}, baseline=old)
    assert job.verdict == verdict, job.report().gate
    (point,) = job.report().comparison.points
    assert point.baseline_latency_ms >= 2 * 2 and point.candidate_latency_ms >= 2 * layers


def test_the_fixes_are_measured(submit, traced, card):
    on_torch = ["freeze", "half-precision", "bfloat16", "tf32", "cuda-graph"]
    own_kernels = ["onnx-runtime", "torch-compile-reduce-overhead"]
    job = submit(traced, QUICK | {"batch_sizes": [2], "fixes": {"only": on_torch + own_kernels}})
    fixes = {fix.name: fix for fix in job.report().fixes}
    for name in on_torch:
        assert fixes[name].status == "measured", fixes[name].reason
        assert fixes[name].speedup > 0 and fixes[name].peak_memory_bytes > 0
    assert 0 < fixes["half-precision"].output_error < fixes["bfloat16"].output_error < 0.1
    assert card.counts.captures > 0
    # These launch their own kernels, which give no values here. Wrong outputs must count.
    assert not any(fixes[name].recommended for name in own_kernels)


def test_the_audit_applies_the_gpus_rules(submit, tmp_path):
    net = nn.Sequential(nn.Linear(8, 33), nn.ReLU(inplace=True), nn.Linear(33, 4))
    job = submit(networks.script(tmp_path / "odd.pt", net), QUICK | {"inputs": [{"shape": [1, 8]}]})
    audit = job.audit()
    layers = {finding.rule: finding.layers for finding in audit.findings}
    for rule in ("half-precision", "tf32-off", "tensor-core-shape"):
        assert sorted(layers[rule]) == ["0", "2"]
    assert audit.inplace == [2]
    assert {layer.path for layer in job.report().layers} == {"0", "1", "2"}


def test_a_job_says_when_another_process_holds_an_exclusive_card(service, submit, card, traced):
    card.reset(exclusive=True, other_processes=1)
    with Client(service.url) as client:
        error = client.submit(traced, QUICK).wait(300).error
    assert error.code == "device_unavailable", error
    assert "nvidia-smi -c DEFAULT" in error.hint
    card.reset(exclusive=True)
    assert submit(traced, QUICK).report().points[0].measured


def test_a_worker_warns_of_exclusive_mode_and_waits_for_the_cards_holder(card, tmp_path):
    card.reset(exclusive=True, other_processes=1)
    with Service(tmp_path, **card.service_environment, BATCHGAUGE_LOCK_DIR=tmp_path) as service:
        serve = service.start("serve", "serve", "--port", service.port)
        until(lambda: "The worker is waiting" in serve.output or not serve.running, "the worker")
        assert "exclusive compute mode" in serve.output
        assert f"nvidia-smi -i {UUID} -c DEFAULT" in serve.output
        assert "Another process holds its GPU" in serve.output
        card.reset(exclusive=True)
        service.wait_until_ready()


def test_a_worker_refuses_a_card_that_allows_no_process(card, tmp_path):
    card.reset(prohibited=True)
    with Service(tmp_path, **card.service_environment) as service:
        done = service.command("worker", "--device", "cuda:0")
    card.reset()
    assert done.returncode == 2
    assert "allows no process" in done.stderr
    assert f"nvidia-smi -i {UUID} -c DEFAULT" in done.stderr


def test_a_releases_stored_jobs_give_the_same_answers(service, released):
    for path, answer in released["answers"].items():
        if not path.startswith("/history"):  # The client script adds to it.
            assert known_part(read(service.http, path), answer) == answer, path


def test_a_releases_client_runs_its_script_on_the_gpu(service, released, tmp_path):
    models, source = save_models(tmp_path / "models"), released_source(tmp_path / "source")
    ids = run_client_script(service.url, models, "cuda", source)
    assert not set(ids.values()) & set(released["jobs"].values())
    report = service.http.get(f"/jobs/{ids['gated']}/report").json()
    assert {point["runner"] for point in report["comparison"]["points"]} == {"TorchScriptCUDA"}
