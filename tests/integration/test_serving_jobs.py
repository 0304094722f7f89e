"""The serving step in the real sandbox. A limit is generous or impossible: no speed is asserted."""

import shutil

import numpy as np
import pytest
import torch
from torch import Tensor, nn

from batchgauge.errors import InputError
from batchgauge.serving import TRITON_REPOSITORY
from harness.models.networks import QUICK, TextEncoder, export, mlp, script, text_example, trace
from tests.support.triton import execute, unpacked

ROW = torch.ones(1, 8)
IMPOSSIBLE = {"max_p99_latency_ms": 1e-4}
"""Such a job measures and writes its repository, but needs no run under load."""
LENGTHS = {
    "inputs": [{"name": name, "shape": [1, "seq"]} for name in ("input_ids", "attention_mask")],
    "dims": {"seq": [4, 16]},
}


def plan(profiler, tmp_path, path, serving=IMPOSSIBLE, **config):
    sizes = {} if "batch_dim" in config else {"max_batch_size": 4}
    outcome = profiler.run(path, QUICK | sizes | config | {"serving": serving})
    assert outcome.error is None and outcome.report.serving, (outcome.warnings, outcome.log)
    (file,) = [file for file in outcome.report.files if file.name == TRITON_REPOSITORY]
    assert file.kind == "model"
    download = shutil.copy(outcome.outputs / TRITON_REPOSITORY, tmp_path)
    return outcome.report.serving, *unpacked(download, tmp_path / "repository")


def dims(tensors):
    return {tensor.name: list(tensor.dims) for tensor in tensors}


def test_a_plan_is_run_under_load_and_its_download_reads_back(profiler, tmp_path):
    path = trace(tmp_path / "my model.pt", mlp(), ROW)
    options = {"max_p99_latency_ms": 400, "request_rate": 1e9, "max_time_s": 12}
    serving, config, _ = plan(profiler, tmp_path, path, options, threads=2)
    assert serving.max_request_rate > 0 and serving.replicas > 1
    assert (serving.measured_p99_latency_ms is None) == bool(serving.simulated_only)
    assert (serving.measured_p99_latency_ms or 0) <= 400
    runs = [point for point in serving.curve if point.source == "measured"]
    assert runs and all(p.p99_low_ms <= p.p99_latency_ms <= p.p99_high_ms for p in runs)
    found = serving.plan
    assert found.instances * found.threads <= 2 and serving.settings_searched > 20
    assert (config.name, config.backend) == ("my_model", "pytorch")
    assert (dims(config.input), dims(config.output)) == ({"input": [8]}, {"output__0": [4]})
    assert config.max_batch_size == found.max_batch_size
    assert config.instance_group[0].count == found.instances
    assert config.parameters["INTRA_OP_THREAD_COUNT"].string_value == str(found.threads)

    again = profiler.run(tmp_path / TRITON_REPOSITORY, QUICK)
    assert again.report.model.kind == "triton"
    assert again.statuses[-1] == (
        found.max_batch_size,
        "ok",
    )


def test_a_limit_under_one_call_gives_the_least_limit(profiler, tmp_path):
    path = trace(tmp_path / "text.pt", TextEncoder(), *text_example())
    serving, config, _ = plan(profiler, tmp_path, path, IMPOSSIBLE | {"weights": "9,1"}, **LENGTHS)
    assert (serving.max_request_rate, serving.measured_p99_latency_ms) == (0, None)
    assert serving.least_p99_latency_ms > 1e-3 and serving.curve
    assert dims(config.input) == {"input_ids": [-1], "attention_mask": [-1]}


def test_lengths_are_mixed_as_in_the_dataset_even_past_the_samples(profiler, tmp_path):
    mask = (np.arange(40) < np.array([[5]] * 7 + [[30]])).astype(np.int64)
    np.savez(tmp_path / "rows.npz", input_ids=3 * mask, attention_mask=mask)
    path = trace(tmp_path / "text.pt", TextEncoder(), *text_example())
    config = QUICK | LENGTHS | {"serving": IMPOSSIBLE}
    report = profiler.run(path, config, dataset=[tmp_path / "rows.npz"]).report
    assert "Requests come as 1x5 (87.5%), 1x30 (12.5%)." in report.serving.notes
    assert [point.batch_size for point in report.points] == [1, 1]


def test_weights_must_match_the_samples(profiler, tmp_path):
    path = trace(tmp_path / "text.pt", TextEncoder(), *text_example())
    with pytest.raises(InputError, match="each sample: 2, not 3"):
        profiler.run(path, LENGTHS | {"serving": IMPOSSIBLE | {"weights": [1, 2, 3]}})


class Mean(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(0)


@pytest.mark.parametrize(
    ("network", "config", "cause"),
    [(mlp(), {"batch_dim": None}, "no batch axis"), (Mean(), {}, "an output is not the batch")],
)
def test_a_model_that_cannot_be_batched_gets_a_plan_without(
    profiler, tmp_path, network, config, cause
):
    path = trace(tmp_path / "m.pt", network, ROW)
    serving, triton, _ = plan(profiler, tmp_path, path, **config)
    assert serving.plan.max_batch_size == triton.max_batch_size == 0
    assert cause in serving.notes[-1] and list(triton.input[0].dims) == [1, 8]


class Picky(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        assert x.size(0) <= 2, "too many rows"
        return x * 2


def test_batches_stay_among_the_sizes_that_run(profiler, tmp_path):
    path = script(tmp_path / "m.pt", Picky())
    options = {"max_p99_latency_ms": 100, "max_time_s": 3}
    serving, *_ = plan(profiler, tmp_path, path, options, inputs=[{"shape": [1, 8]}])
    assert serving.plan.max_batch_size <= 2 and "too many rows" in serving.notes[0]


class Awkward(nn.Module):
    def forward(self, batch: dict[str, Tensor], word: str) -> dict[str, Tensor]:
        return {"scores": batch["x"] * len(word), "total": batch["x"].sum(1)}


def test_what_tritons_own_back_end_cannot_call_gets_a_python_model(profiler, tmp_path):
    word = "'''\"\n$x"
    inputs = [{"name": "batch.x", "shape": [1, 3]}, {"name": "word", "value": word}]
    path = script(tmp_path / "m.pt", Awkward())
    _, config, version = plan(profiler, tmp_path, path, inputs=inputs)
    assert (config.backend, dims(config.output)) == ("python", {"scores__0": [3], "total__1": [1]})
    requests = [{"batch.x": np.full((rows, 3), rows, np.float32)} for rows in (1, 2)]
    first, second = execute(version, 4, requests)
    assert first["scores__0"].tolist() == [[len(word)] * 3]
    assert second["total__1"].tolist() == [
        6,
        6,
    ]


def test_an_exported_program_in_bfloat16_is_served_and_reads_back(profiler, tmp_path):
    free = ({0: torch.export.Dim.AUTO},)
    path = export(tmp_path / "m.pt2", mlp(), torch.ones(2, 8), dynamic_shapes=free)
    _, config, version = plan(profiler, tmp_path, path, dtype="bfloat16")
    (response,) = execute(version, 4, [{config.input[0].name: ROW.numpy()}])
    assert response["output__0"] == pytest.approx(mlp()(ROW).detach().numpy(), abs=0.02)
    assert profiler.run(tmp_path / TRITON_REPOSITORY, QUICK).statuses == [(1, "ok")]


@pytest.mark.slow
def test_a_compiled_package_is_served_at_any_batch_size(profiler, tmp_path, monkeypatch):
    monkeypatch.setenv("AOTI_RUNTIME_CHECK_INPUTS", "0")  # model.py sets it.
    free = ({0: torch.export.Dim.AUTO},)
    path = export(tmp_path / "m.pt2", mlp(), torch.ones(2, 8), dynamic_shapes=free)
    serving, config, version = plan(profiler, tmp_path, path, runners=["AOTInductorCPU"])
    assert (serving.plan.runner, config.backend) == ("AOTInductorCPU", "python")
    rows = torch.arange(24.0).reshape(3, 8)
    requests = [{config.input[0].name: part.numpy()} for part in (rows[:1], rows[1:])]
    answers = np.concatenate([each["output__0"] for each in execute(version, 4, requests)])
    assert answers == pytest.approx(mlp()(rows).detach().numpy(), abs=1e-4)


def test_an_onnx_runner_is_served_by_its_own_back_end(profiler, tmp_path):
    import onnxruntime

    path = trace(tmp_path / "text.pt", TextEncoder(), *text_example())
    serving, config, version = plan(profiler, tmp_path, path, runners=["OnnxCPU"], **LENGTHS)
    session = onnxruntime.InferenceSession(version / "model.onnx")
    assert (serving.plan.runner, config.backend) == ("OnnxCPU", "onnxruntime")
    assert config.max_batch_size == 1
    assert [*dims(config.input)] == [tensor.name for tensor in session.get_inputs()]
    assert [*dims(config.output)] == [tensor.name for tensor in session.get_outputs()]
    again = profiler.run(tmp_path / TRITON_REPOSITORY, QUICK | LENGTHS)
    assert again.error is None and again.statuses == [(1, "ok")] * 2


def test_a_plan_that_runs_out_of_time_costs_the_job_nothing(profiler, tmp_path):
    config = {"batch_sizes": [1], "serving": {"max_p99_latency_ms": 50, "max_time_s": 0.01}}
    outcome = profiler.run(trace(tmp_path / "m.pt", mlp(), ROW), QUICK | config)
    assert outcome.error is None and outcome.statuses == [(1, "ok")] and outcome.audit
    assert outcome.report.serving is None
    assert "serving.max_time_s" in outcome.warnings["serving_failed"]
