"""An ONNX file gets a sweep, a gate, FLOPs, layers and an audit."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from batchgauge.client.folders import pack
from batchgauge.errors import InputError
from harness.models.networks import QUICK, TextEncoder, export_onnx, mlp, text_example, trace
from tests.support.cases import members_of, zipped
from tests.support.hints import pasted_config, snippets

NAVIGATOR = Path(__file__).parents[1] / "data/navigator"
TWO_SIZES = QUICK | {"batch_sizes": [1, 3]}
BOTH = [(1, "ok"), (3, "ok")]
ROWS = torch.ones(2, 8)
TOKENS = {"names": ("input_ids", "attention_mask"), "free": ("batch", "sequence")}


def convolutions():
    torch.manual_seed(0)
    wide = nn.Conv2d(16, 64, 5, padding=2)
    wide.weight.data[0] = 1e-40
    return nn.Sequential(nn.Conv2d(3, 16, 1), nn.ReLU(), wide, nn.ReLU())


def test_sweep_flops_layers_and_audit(profiler, tmp_path):
    path = export_onnx(tmp_path / "m", convolutions(), torch.ones(1, 3, 32, 32), names=["input.1"])
    outcome = profiler.run(path, TWO_SIZES)
    assert (outcome.error, outcome.statuses, outcome.warnings) == (None, BOTH, {})
    assert list(outcome.results.models["onnx"].runners) == ["OnnxCPU"]
    model = outcome.report.model
    assert (model.kind, model.parameters) == ("onnx", 3 * 16 + 16 + 16 * 64 * 25 + 64)
    assert model.flops == 2 * 32 * 32 * (3 * 16 + 16 * 64 * 25)
    slowest = max(outcome.report.layers, key=lambda layer: layer.time_ms)
    assert (slowest.path, slowest.type, slowest.output_shapes) == (
        "2",
        "onnx::Conv",
        [[1, 64, 32, 32]],
    )
    [finding] = outcome.audit.findings
    assert (finding.rule, finding.layers) == ("subnormal-weights", ["2"])
    assert "torch" not in finding.fix
    assert (outcome.outputs / "trace.json").exists()


def test_only_free_axes_are_asked_for_and_the_answer_works(profiler, tmp_path):
    free = ("n", None, "height", "width")
    path = export_onnx(tmp_path / "m", nn.Conv2d(3, 2, 1), torch.ones(1, 3, 4, 4), free=free)
    error = profiler.run(path).error
    assert (error.code, pasted_config(error.hint)) == (
        "inputs_required",
        {"dims": {"height": [224], "width": [224]}},
    )
    outcome = profiler.run(path, TWO_SIZES | pasted_config(error.hint))
    assert (outcome.statuses, outcome.report.samples) == (BOTH, {0: {"x": [1, 3, 224, 224]}})


def test_tokens_get_a_length_and_stay_inside_their_table(profiler, tmp_path):
    path = export_onnx(tmp_path / "m", TextEncoder(), *text_example(), **TOKENS)
    outcome = profiler.run(path, TWO_SIZES)
    assert (outcome.statuses, set(outcome.warnings)) == (BOTH, {"guessed_length"})
    [config] = snippets(outcome.warnings["guessed_length"], "dims")
    assert profiler.run(path, TWO_SIZES | pasted_config(f"\n{config}")).warnings == {}
    one_shape = {"inputs": [{"name": "input_ids", "shape": [1, 9]}]}
    shapes = profiler.run(path, TWO_SIZES | one_shape).report.samples[0]
    assert shapes == {"input_ids": [1, 9], "attention_mask": [1, 9]}


def test_external_weights_and_unnamed_nodes(profiler, tmp_path):
    model = onnx.load(export_onnx(tmp_path / "m.onnx", mlp(), ROWS))
    for node in model.graph.node:
        node.name = ""
    (tmp_path / "data").mkdir()
    external = {"save_as_external_data": True, "location": "data/w.bin", "size_threshold": 0}
    onnx.save(model, tmp_path / "m.onnx", **external)
    outcome = profiler.run(pack(tmp_path / "m.onnx", tmp_path), TWO_SIZES)
    assert (outcome.error, outcome.statuses, outcome.warnings) == (None, BOTH, {})
    assert outcome.report.model.flops == 2 * (8 * 16 + 16 * 4)


def test_in_a_triton_folder_and_alone_in_a_navigator_package(profiler, tmp_path):
    graph = export_onnx(tmp_path / "m", mlp(32), torch.ones(2, 32), names=["input__0"]).read_bytes()
    config = 'max_batch_size: 2 input { name: "input__0" data_type: TYPE_FP32 dims: 32 }'
    (tmp_path / "t").write_bytes(zipped({"m/config.pbtxt": config, "m/1/model.onnx": graph}))
    assert profiler.run(tmp_path / "t", QUICK).statuses == [(1, "ok"), (2, "ok")]

    members = members_of((NAVIGATOR / "mlp.nav").read_bytes())
    members = {name: data for name, data in members.items() if not name.endswith((".pt", ".pt2"))}
    status = members["status.yaml"].replace(b"format: torch\n", b"format: onnx\n")
    members |= {
        "status.yaml": status.replace(b"torch/----", b"o/model.onnx"),
        "o/model.onnx": graph,
    }
    (tmp_path / "n").write_bytes(zipped(members))
    outcome = profiler.run(tmp_path / "n", TWO_SIZES)
    assert (outcome.statuses, outcome.report.runners[0].runner) == (BOTH, "OnnxCPU")


@pytest.mark.parametrize(("baseline", "verdict"), [("torch", "pass"), ("other onnx", "fail")])
def test_gate(fake_clock_profiler, tmp_path, baseline, verdict):
    path = export_onnx(tmp_path / "m", mlp(), ROWS)
    old = trace(tmp_path / "old", mlp(), ROWS)
    if baseline != "torch":
        export_onnx(old, nn.Sequential(mlp(), nn.Softplus()), ROWS)
    np.savez(tmp_path / "rows.npz", x=np.random.default_rng(0).normal(size=(200, 8)))
    config = QUICK | {"gate": {"max_output_error": 1e-4, "max_slowdown_percent": 500}}
    outcome = fake_clock_profiler.run(path, config, dataset=[tmp_path / "rows.npz"], baseline=old)
    assert (outcome.report.gate.verdict, set(outcome.warnings) - {"baseline_runner"}) == (
        verdict,
        set(),
    )
    assert outcome.report.row_checks[0].rows == 200


def test_a_torch_runner_is_refused_at_once(profiler, tmp_path):
    with pytest.raises(InputError, match="Use OnnxCPU"):
        profiler.run(export_onnx(tmp_path / "m", mlp(), ROWS), {"runners": ["TorchScriptCPU"]})
