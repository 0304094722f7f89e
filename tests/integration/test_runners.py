"""Every CPU runner, from both kinds of upload, through the real child."""

import onnx
import pytest
import torch
from torch import Tensor, nn

from harness.models.networks import QUICK, TextEncoder, export, mlp, script, text_example, trace

PLAIN = ["TorchScriptCPU", "OnnxCPU", "TorchExportedProgramCPU"]
OVER_LENGTHS = QUICK | {
    "batch_sizes": [1, 3],
    "inputs": [{"name": name, "shape": [1, "n"]} for name in ("input_ids", "attention_mask")],
    "dims": {"n": [5, 9]},
}


@pytest.fixture(params=["trace", "export"])
def encoder(request, tmp_path):
    if request.param == "trace":
        return trace(tmp_path / "m.pt", TextEncoder(), *text_example())
    free = dict.fromkeys((0, 1), torch.export.Dim.AUTO)
    return export(tmp_path / "m.pt2", TextEncoder(), *text_example(), dynamic_shapes=(free, free))


def test_conversions_keep_the_batch_and_named_axes_free(profiler, encoder):
    outcome = profiler.run(encoder, OVER_LENGTHS | {"runners": PLAIN})
    assert outcome.statuses == [(1, "ok"), (3, "ok")] * 6
    converted = [run for run in outcome.report.runners if run.conversion_time_ms is not None]
    assert len(converted) == 2
    for run in converted:
        assert run.output_error < 1e-5 and run.second_shape_error < 1e-5
        assert run.peak_memory_bytes > 0
    assert sum(file.kind == "model" for file in outcome.report.files) == 2
    onnx.checker.check_model(outcome.outputs / "onnx.onnx")


def test_dtype_reaches_the_casts_in_the_code(profiler, encoder):
    outcome = profiler.run(encoder, OVER_LENGTHS | {"dtype": "fp16"})
    assert outcome.statuses == [(1, "ok"), (3, "ok")] * 2
    assert 1e-6 < outcome.report.runners[0].output_error < 1e-2


def test_dtype_reaches_a_frozen_models_constants(profiler, tmp_path):
    torch.jit.freeze(torch.jit.script(mlp().eval())).save(tmp_path / "m.pt")
    config = {"inputs": [{"shape": [1, 8]}], "batch_sizes": [2], "dtype": "bf16"}
    assert (
        1e-4 < profiler.run(tmp_path / "m.pt", QUICK | config).report.points[0].output_error < 0.05
    )


def test_autocast_is_off_unless_asked_for(profiler, tmp_path):
    path = trace(tmp_path / "m.pt", mlp(), torch.ones(1, 8))
    config = QUICK | {"batch_sizes": [2], "timing": "end_to_end", "nvtx": True}
    assert profiler.run(path, config).report.points[0].output_error is None
    assert (
        1e-5 < profiler.run(path, config | {"autocast": True}).report.points[0].output_error < 0.05
    )


def test_compile_counts_its_graphs(profiler, tmp_path):
    path = trace(tmp_path / "m.pt", mlp(), torch.ones(1, 8))
    outcome = profiler.run(path, QUICK | {"runners": ["TorchCompileCPU"], "batch_sizes": [3, 4]})
    (run,) = outcome.report.runners
    assert (run.model, run.status) == ("torch-exportedprogram", "OK")
    assert (run.graph_count, run.graph_break_count) == (1, 0)
    assert run.output_error < 1e-5


class Encode(nn.Module):
    @torch.jit.export
    def encode(self, x: Tensor, power: int) -> Tensor:
        return x.pow(power) if power > 1 else x


def test_another_method_with_a_literal_converts(profiler, tmp_path):
    config = {"method": "encode", "inputs": [{"shape": [1, 4]}, {"value": 3}], "batch_sizes": [2]}
    outcome = profiler.run(script(tmp_path / "m.pt", Encode()), QUICK | config | {"runners": PLAIN})
    assert outcome.statuses == [(2, "ok")] * 3
    assert all(run.second_shape_error < 1e-5 for run in outcome.report.runners[1:])


def test_a_static_export_is_made_for_each_size(profiler, tmp_path):
    path = trace(tmp_path / "m.pt", mlp(), torch.ones(1, 8))
    options = {"dynamic": False, "opset": 15, "optimization": "none"}
    config = {"runners": ["OnnxCPU"], "batch_sizes": [1, 2], "export": options}
    outcome = profiler.run(path, QUICK | config)
    assert outcome.statuses == [(1, "ok"), (2, "ok")]
    model = onnx.load(outcome.outputs / "onnx.onnx")
    assert model.opset_import[0].version == 15
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1


def test_one_samples_peak_is_not_charged_to_the_next(profiler, tmp_path):
    config = {"inputs": [{"shape": [1, "n"]}], "dims": {"n": [1 << 24, 8]}, "batch_sizes": [1]}
    path = script(tmp_path / "m.pt", nn.Tanh())
    large, small = profiler.run(path, QUICK | config | {"runners": ["OnnxCPU"]}).report.points
    assert small.peak_memory_bytes < 64 << 20 < large.peak_memory_bytes


class NotInOnnx(nn.Module):
    def forward(self, x):
        return torch.special.airy_ai(x)


def test_one_runners_failure_is_its_own(profiler, tmp_path):
    path = trace(tmp_path / "m.pt", NotInOnnx(), torch.ones(1, 8))
    config = {"runners": ["OnnxCPU", "TorchScriptCPU"], "batch_sizes": [1]}
    outcome = profiler.run(path, QUICK | config)
    failed, fine = outcome.report.runners
    assert (outcome.error, failed.status, fine.status) == (None, "FAIL", "OK")
    assert "special_airy_ai" in failed.reason
    assert outcome.statuses == [(1, "failed"), (1, "ok")]


def test_a_cuda_job_never_falls_back_to_the_cpu(profiler, tmp_path):
    path = trace(tmp_path / "m.pt", mlp(), torch.ones(1, 8))
    outcome = profiler.run(path, {"target_device": "cuda"})
    assert (outcome.error.code, outcome.report.points) == ("no_cuda", [])
