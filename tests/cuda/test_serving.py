"""The serving step on a GPU. The stand-in's times only steer the code."""

import shutil
import zipfile

import numpy as np
import pytest
import torch

from batchgauge.serving import TRITON_REPOSITORY
from harness.models.networks import QUICK, export, mlp, trace

ROW = torch.ones(1, 8)
BRIEF = QUICK | {"max_batch_size": 4}
IMPOSSIBLE = {"serving": {"max_p99_latency_ms": 1e-4}}


def config_of(outcome):
    assert outcome.report.serving, (outcome.warnings, outcome.log)
    with zipfile.ZipFile(outcome.outputs / TRITON_REPOSITORY) as archive:
        return archive.read("m/config.pbtxt").decode()


@pytest.mark.parametrize(
    ("runner", "backend"), [("TorchScriptCUDA", "pytorch"), ("OnnxCUDA", "onnxruntime")]
)
def test_instances_share_one_context_and_the_plan_is_run(gpu, tmp_path, runner, backend):
    options = {"runners": [runner], "serving": {"max_p99_latency_ms": 400, "max_time_s": 12}}
    # ONNX Runtime's kernels compute nothing on the stand-in.
    options["gate"] = {"max_output_error": 1e30}
    outcome = gpu.run(trace(tmp_path / "m.pt", mlp(), ROW), BRIEF | options)
    config, serving = config_of(outcome), outcome.report.serving
    assert f'backend: "{backend}"' in config and "KIND_GPU" in config
    assert "2 instances slow each other" in outcome.log and outcome.most_contexts == 1
    assert serving.max_request_rate > 0 and serving.plan.threads is None
    assert any(point.source == "measured" for point in serving.curve)


def answer_three_rows(version):
    from tests.support.triton import execute

    requests = [{"input": np.ones((rows, 8), np.float32)} for rows in (1, 2)]
    return [response["output__0"] for response in execute(version, 4, requests, "GPU")]


@pytest.mark.parametrize("runner", ["TorchScriptCUDAGraph", "TorchExportedProgramCUDA"])
def test_the_python_back_end_runs_what_was_measured(gpu, tmp_path, runner):
    free = ({0: torch.export.Dim.AUTO},)
    path = export(tmp_path / "m.pt2", mlp(), torch.ones(2, 8), dynamic_shapes=free)
    outcome = gpu.run(path, BRIEF | IMPOSSIBLE | {"runners": [runner]})
    assert 'backend: "python"' in config_of(outcome)
    shutil.unpack_archive(outcome.outputs / TRITON_REPOSITORY, tmp_path)
    first, second = gpu.call(answer_three_rows, tmp_path / "m/1")
    assert (first.shape, second.shape) == ((1, 4), (2, 4))
    assert second[1:] == pytest.approx(mlp()(ROW).detach().numpy(), abs=1e-3)


class Baked(torch.nn.Module):
    def forward(self, x):
        return x + torch.ones(8, device=x.device)


def run_as_triton_would(path):
    return torch.jit.load(path, map_location="cuda")(ROW.cuda()).shape


def test_a_model_traced_on_a_cpu_is_handed_back_for_the_gpu(gpu, tmp_path):
    outcome = gpu.run(trace(tmp_path / "m.pt", Baked(), ROW), BRIEF | IMPOSSIBLE)
    assert "device_retargeted" in outcome.warnings and "pytorch" in config_of(outcome)
    shutil.unpack_archive(outcome.outputs / TRITON_REPOSITORY, tmp_path)
    assert gpu.call(run_as_triton_would, tmp_path / "m/1/model.pt") == (1, 8)
