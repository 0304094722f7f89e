"""The search for fixes, through the real child. On the fake clock a smaller file is faster."""

import copy
import runpy
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from batchgauge_profiling.outputs.arrays import to_arrays
from harness.models.networks import QUICK, export, export_onnx, trace

ROWS = np.random.default_rng(0).normal(size=(200, 128)).astype("float32")


@pytest.fixture
def search(fake_clock_profiler, tmp_path):
    def run(path, *only, rows=None, **config):
        np.savez(tmp_path / "rows.npz", ROWS if rows is None else rows)
        dataset = [] if rows is None else [tmp_path / "rows.npz"]
        settings = QUICK | {"batch_sizes": [1, 4], "fixes": {"only": list(only)}} | config
        outcome = fake_clock_profiler.run(path, settings, dataset=dataset)
        assert outcome.error is None and outcome.report.fixes, (outcome.warnings, outcome.log)
        return outcome, {fix.name: fix for fix in outcome.report.fixes}

    return run


def first_output(names):
    return next(iter(to_arrays(names["outputs"]).values()))


def run_snippet(code, model, inputs):
    names = {"model": copy.deepcopy(model).eval(), "inputs": inputs}
    exec(code, names)
    return names


def run_script(outcome, fix, folder):
    for name in (fix.file, fix.script):
        shutil.copy(outcome.outputs / name, folder)
    assert "batchgauge" not in (folder / fix.script).read_text()
    return runpy.run_path(str(folder / fix.script))


def wide(outliers=False):
    """With outliers, a few of the middle layer's inputs are huge, and its weights undo that."""
    torch.manual_seed(0)
    layers = [nn.Linear(128, 128) for _ in range(6)]
    for layer in layers:
        nn.init.kaiming_normal_(layer.weight)
    if outliers:
        layers[2].weight.data[:3] *= 2000
        layers[3].weight.data[:, :3] /= 2000
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))[:-1]


pytestmark = pytest.mark.filterwarnings("ignore")


def test_int8_wins_on_rows_that_calibration_did_not_see(search, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, x = wide(), torch.from_numpy(ROWS[:3])
    outcome, fixes = search(
        trace(tmp_path / "m.pt", model, x), "int8-dynamic", "int8-static", rows=ROWS
    )
    (best,) = (fix for fix in fixes.values() if fix.best)
    assert best.name.startswith("int8") and best.confirmed and not best.lossless
    assert 2 < best.speedup_low < best.speedup < best.speedup_high
    assert [point.batch_size for point in best.points] == [1, 4]
    for name in ("int8-dynamic", "int8-static"):
        quality = fixes[name].quality
        assert (quality.metric, quality.rows) == ("cosine", 150) and 0.99 <= quality.low < 1
        assert fixes[name].peak_memory_bytes > 0
    assert best.size_bytes == (outcome.outputs / best.file).stat().st_size
    assert first_output(run_script(outcome, best, tmp_path)).shape == (1, 128)

    other = {"input": ROWS[:7]}
    for name in ("onnx-runtime", "int8-dynamic"):
        made = run_snippet(fixes[name].code, model, (x,))["session"].run(None, other)[0]
        assert np.abs(made - model(torch.from_numpy(ROWS[:7])).detach().numpy()).max() < 0.5
    if fixes["int8-dynamic"].file:
        measured = onnxruntime.InferenceSession(outcome.outputs / fixes["int8-dynamic"].file)
        assert np.allclose(measured.run(None, other)[0], made, atol=1e-4)


def test_an_onnx_upload_is_quantized_as_it_is(search, tmp_path):
    path = export_onnx(tmp_path / "m.onnx", wide(), torch.from_numpy(ROWS[:3]))
    outcome, fixes = search(path, "int8-dynamic", "freeze", rows=ROWS)
    assert fixes["freeze"].reason == "It needs a torch model."
    best = fixes["int8-dynamic"]
    assert (best.best, best.file) == (True, "fixed-int8-dynamic.onnx")
    assert "model.onnx" in best.code
    assert first_output(run_script(outcome, best, tmp_path)).shape == (1, 128)


def test_without_real_rows_a_lossy_fix_is_timed_but_not_recommended(search, tmp_path):
    outcome, fixes = search(trace(tmp_path / "m.pt", wide(), torch.ones(1, 128)), "int8-dynamic")
    int8 = fixes["int8-dynamic"]
    assert int8.speedup > 2 and not int8.recommended and int8.file is None
    assert "Send a `dataset`" in outcome.warnings["fixes_need_rows"]


def test_the_layer_that_breaks_under_int8_stays_in_float(search, tmp_path):
    path = trace(tmp_path / "m.pt", wide(outliers=True), torch.ones(1, 128))
    _, fixes = search(path, "int8-dynamic", rows=ROWS)
    plain, mixed = fixes["int8-dynamic"], fixes["int8-dynamic-mixed"]
    assert plain.quality.score < 0.9 and not plain.recommended
    assert mixed.best and mixed.quality.low >= 0.99
    assert len(mixed.float_layers) == 1 and "/6/" in mixed.float_layers[0]


class Wasteful(nn.Module):
    """Nearly all of its work is on constants, which freezing folds away."""

    def __init__(self):
        super().__init__()
        self.weight, self.conv = nn.Parameter(torch.eye(256)), nn.Conv2d(8, 8, 3, padding=1)
        self.conv.weight.data[0] = 1e-39

    def forward(self, x):
        return self.conv(x) + (self.weight @ self.weight).sum(0)[:8]


def test_every_torch_snippet_runs_and_the_lossless_winner_is_named(search, tmp_path):
    model, x = Wasteful(), torch.randn(2, 8, 8, 8)
    only = ("freeze", "channels-last", "half-precision", "zero-subnormals", "cuda-graph")
    outcome, fixes = search(trace(tmp_path / "m.pt", model, x), *only)
    assert fixes["cuda-graph"].reason == "It needs a GPU."
    assert (
        fixes["freeze"].best and fixes["freeze"].best_lossless and fixes["freeze"].output_error == 0
    )
    measured = [fix for fix in fixes.values() if fix.status == "measured"]
    assert {fix.name for fix in measured} >= {"freeze", "channels-last", "zero-subnormals"}
    for fix in measured:
        assert np.allclose(
            first_output(run_snippet(fix.code, model, (x,))), model(x).detach(), atol=0.1
        )
    assert first_output(run_script(outcome, fixes["freeze"], tmp_path)).shape == (1, 8, 8, 8)


class Attends(nn.Module):
    def __init__(self, fills):
        super().__init__()
        self.fills, self.qkv, self.dropout = fills, nn.Linear(8, 24), nn.Dropout(0.1)

    def forward(self, x):
        q, k, v = self.qkv(x).unsqueeze(1).chunk(3, -1)
        scores, hidden = q @ k.transpose(-1, -2) / 8**0.5, x[:, None, None, :, 0] > 1
        scores = scores.masked_fill(hidden, -1e9) if self.fills else scores + hidden.float() * -1e9
        return self.dropout(scores.softmax(-1)) @ v


@pytest.mark.parametrize(("save", "fills"), [(trace, True), (trace, False), (export, True)])
def test_fused_attention_gives_the_same_outputs(search, tmp_path, save, fills):
    path = save(tmp_path / f"m.pt{'2' * (save is export)}", Attends(fills), torch.randn(2, 6, 8))
    _, fixes = search(path, "fused-attention", batch_sizes=[2])
    fused = fixes["fused-attention"]
    assert fused.status == "measured" and fused.output_error < 1e-5, fused.reason


@pytest.mark.slow
def test_the_compilers_run_a_loaded_program_with_a_free_batch(search, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, x = nn.Linear(128, 4), torch.ones(2, 128)
    path = export(tmp_path / "m.pt2", model, x, dynamic_shapes=[{0: torch.export.Dim("rows")}])
    _, fixes = search(path, "aot-inductor", "torch-compile")
    for fix in fixes.values():
        assert (fix.status, len(fix.points)) == ("measured", 2), fix.reason
        assert fix.output_error < 1e-5
        assert np.allclose(
            first_output(run_snippet(fix.code, model, (x,))), model(x).detach(), atol=1e-5
        )


def test_a_search_that_runs_out_of_time_says_so(search, tmp_path):
    path = trace(tmp_path / "m.pt", wide(), torch.ones(1, 128))
    _, fixes = search(path, fixes={"max_time_s": 0.001, "skip": "freeze"})
    assert "freeze" not in fixes and not any(fix.recommended for fix in fixes.values())
    assert "fixes.max_time_s" in fixes["onnx-runtime"].reason
