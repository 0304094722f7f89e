"""Gated jobs and measured fixes through the real child. A larger file is a slower one."""

import json

import numpy as np
import pytest
import torch
from torch import nn

from batchgauge.stats.paired import change_interval, pair_log_ratio
from harness.models.networks import QUICK, conv_stack, export, mlp, script, trace

IMAGE = torch.ones(1, 16, 24, 24)
ROW = torch.ones(1, 8)


@pytest.fixture
def profiler(fake_clock_profiler):
    return fake_clock_profiler


def verdicts(outcome):
    return [(check.check, check.verdict) for check in outcome.report.gate.checks]


def test_a_regression_fails_and_its_layer_is_named(profiler, tmp_path):
    old = trace(tmp_path / "old.pt", conv_stack(), IMAGE)
    new = trace(tmp_path / "new.pt", conv_stack(wider_at=11), IMAGE)
    outcome = profiler.run(new, QUICK | {"gate": {"max_slowdown_percent": 1}}, baseline=old)
    comparison = outcome.report.comparison
    (point,) = comparison.points
    assert outcome.error is None
    assert verdicts(outcome) == [("slowdown", "fail")]
    assert 1 < point.low_percent < point.change_percent < point.high_percent
    raw = json.loads((outcome.outputs / "pairs.json").read_text())
    ratios = [pair_log_ratio(**pair) for pair in raw["points"][0]["pairs"]]
    again = change_interval(ratios, raw["comparisons"])
    assert (len(ratios), again.low, again.high) == (6, point.low_percent, point.high_percent)
    assert isinstance(raw["seed"], int)
    (wider,) = (layer for layer in comparison.layers if layer.path == "11")
    assert wider.change_flops == comparison.change_flops == 2 * 256 * 40 * 24 * 24


@pytest.mark.parametrize(
    ("settings", "program", "operator"),
    [
        ({"dtype": "float16"}, "TorchScriptCPU in float16", "aten::_convolution"),
        ({"runners": ["OnnxCPU"]}, "OnnxCPU", "onnx::Conv"),
    ],
)
def test_a_regression_is_explained_from_the_program_that_was_timed(
    profiler, tmp_path, settings, program, operator
):
    tiny = torch.ones(1, 16, 2, 2)  # Most CPUs convolve float16 very slowly.
    old = trace(tmp_path / "old.pt", conv_stack(2), tiny)
    new = trace(tmp_path / "new.pt", conv_stack(3), tiny)
    config = QUICK | settings | {"batch_sizes": [2], "gate": {"max_slowdown_percent": 900}}
    comparison = profiler.run(new, config, baseline=old).report.comparison
    assert comparison.explained.program == program
    assert comparison.explained.batch_size == 2
    (added,) = (layer for layer in comparison.layers if layer.change_flops)
    assert operator in [change.path for change in comparison.operators]
    assert added.status == "added"
    assert 0 <= added.low_ms < added.change_ms < added.high_ms


def test_samples_are_named_by_their_dims_or_their_files(profiler, tmp_path):
    path = trace(tmp_path / "m.pt", mlp(), ROW)
    config = QUICK | {"batch_sizes": [1], "gate": {"max_p99_latency_ms": 5000}}
    dims = {"inputs": [{"shape": [1, "seq", 8]}], "dims": {"seq": [2, 16]}}
    report = profiler.run(path, config | dims).report
    assert [point.sample_name for point in report.points] == ["seq=2", "seq=16"]
    assert report.gate.checks[1].subject == "torchscript on TorchScriptCPU, seq=16, batch 1"
    np.savez(tmp_path / "cat.npz", ROW.numpy())
    report = profiler.run(path, QUICK | {"batch_sizes": [1]}, samples=[tmp_path / "cat.npz"] * 2)
    assert [point.sample_name for point in report.report.points] == ["cat.npz #1", "cat.npz #2"]


def test_the_same_model_passes_with_its_budgets(profiler, tmp_path):
    path = trace(tmp_path / "m.pt", mlp(), ROW)
    gate = {
        "max_slowdown_percent": 50,
        "max_p99_latency_ms": 5000,
        "min_throughput": 1,
        "max_peak_memory_mib": 500,
        "max_output_error": 0,
    }
    outcome = profiler.run(path, {"threads": 1, "gate": gate}, baseline=path)
    assert outcome.report.gate.verdict == "pass"
    assert len(verdicts(outcome)) == 5
    assert outcome.report.budgets[0].calls > 500 and outcome.report.budgets[0].processes == 6
    assert outcome.report.summary[0].largest_batch_within_budget == 1


class OneRow(nn.Module):
    def forward(self, x):
        return x.view(1, 8) * 2


class AnyRows(nn.Module):
    def forward(self, x):
        return x * 3


def test_a_point_that_only_the_baseline_runs_fails(profiler, tmp_path):
    new, old = trace(tmp_path / "new.pt", OneRow(), ROW), trace(tmp_path / "old.pt", AnyRows(), ROW)
    gate = {"max_time_s": 0.001, "max_output_error": 0.1}
    outcome = profiler.run(new, QUICK | {"batch_sizes": [1, 2], "gate": gate}, baseline=old)
    out_of_time, lost = outcome.report.comparison.points
    assert (out_of_time.verdict, lost.verdict) == ("inconclusive", "fail")
    assert "max_time_s" in out_of_time.reason
    assert "The baseline runs this point" in lost.reason
    assert outcome.report.gate.verdict == "fail"


def test_a_baseline_keeps_its_own_format_and_precision(profiler, tmp_path):
    old = trace(tmp_path / "old.pt", mlp(), ROW)
    new = export(tmp_path / "new.pt2", mlp().double(), ROW.double())
    outcome = profiler.run(new, QUICK | {"gate": {"max_slowdown_percent": 10_000}}, baseline=old)
    assert verdicts(outcome) == [("slowdown", "pass")]
    assert "The baseline ran on TorchScriptCPU" in outcome.warnings["baseline_runner"]
    assert outcome.report.comparison.output_error < 1e-5


class FirstRow(nn.Module):
    def forward(self, x):
        return x[:1] * 3


def test_mending_a_baseline_that_ignored_rows_is_no_regression(profiler, tmp_path):
    new, old = (trace(tmp_path / f"{i}.pt", m, ROW) for i, m in enumerate((AnyRows(), FirstRow())))
    outcome = profiler.run(new, QUICK | {"batch_sizes": [64]}, baseline=old)
    assert verdicts(outcome) == [("slowdown", "inconclusive")]
    assert "last rows" in outcome.report.gate.checks[0].message


class TwoInputs(nn.Module):
    def forward(self, x, y):
        return x + y


@pytest.mark.parametrize(
    ("baseline", "words"),
    [(TwoInputs(), "The signatures differ"), (mlp(features=9), "does not run on the candidate's")],
)
def test_a_baseline_that_takes_other_inputs_is_inconclusive(profiler, tmp_path, baseline, words):
    new = trace(tmp_path / "new.pt", mlp(), ROW)
    outcome = profiler.run(new, QUICK, baseline=script(tmp_path / "old.pt", baseline))
    assert verdicts(outcome) == [("slowdown", "inconclusive")]
    assert words in outcome.report.gate.checks[0].message
