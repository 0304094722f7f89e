"""How points and pairs are measured on a GPU. The stand-in's times only steer the code."""

import json

import pytest
import torch
from torch import nn

from harness.models.networks import QUICK, export, mlp, trace

ROW = torch.ones(1, 8)
ONE_POINT = QUICK | {"batch_sizes": [1]}
LENIENT = {"gate": {"max_slowdown_percent": 10_000}}
MIB = 1 << 20


@pytest.fixture
def small(tmp_path):
    return trace(tmp_path / "small.pt", mlp(), ROW)


def timed_windows(outcome):
    return json.loads((outcome.outputs / "timings.jsonl").read_text())["windows_ms"]


def test_a_fast_model_is_measured_long_enough_to_read_its_energy(gpu, small):
    outcome = gpu.run(small, {"batch_sizes": [1]})
    (point,) = outcome.report.points
    assert point.request_count * point.avg_latency >= 600
    assert point.energy_joules > 0
    assert (point.throttling, point.shared_device) == ([], False)
    (point,) = gpu.run(small, ONE_POINT).report.points
    assert (point.warmup_calls, point.request_count) == (1, 3)


@pytest.mark.parametrize("runner", ["TorchScriptCUDA", "TorchScriptCUDAGraph", "OnnxCUDA"])
def test_device_time_counts_the_kernels_and_not_the_hosts_work(gpu, small, runner):
    config = ONE_POINT | {"runners": [runner]}
    (point,) = gpu.run(small, config, kernel_us=2000).report.points
    # The stand-in's clock is exact: every launch adds 2 ms, and nothing else does.
    launches = point.device_time_ms / 2
    assert launches >= 1 and launches == pytest.approx(round(launches), abs=0.01)


class ReadsAValue(nn.Module):
    def forward(self, x):
        return x[x > 0] * 2


def test_a_model_that_waits_for_the_gpu_has_no_device_time_and_no_graph(gpu, tmp_path):
    runners = ["TorchScriptCUDA", "TorchScriptCUDAGraph"]
    outcome = gpu.run(
        trace(tmp_path / "m.pt", ReadsAValue(), ROW), ONE_POINT | {"runners": runners}
    )
    plain, graph = outcome.report.points
    assert plain.measured and plain.device_time_ms is None
    assert graph.status == "failed" and "cannot be captured" in graph.reason


def test_a_cuda_graph_is_captured_once_and_peaks_as_the_plain_runner_does(gpu, tmp_path):
    path = trace(tmp_path / "m.pt", nn.Linear(2048, 4096), torch.ones(1, 2048))
    config = QUICK | {"batch_sizes": [2, 4], "runners": ["TorchScriptCUDA", "TorchScriptCUDAGraph"]}
    outcome = gpu.run(path, config)
    plain, _, *graphs = (point.peak_memory_bytes for point in outcome.report.points)
    assert outcome.captures == 2
    assert graphs == pytest.approx([plain] * 2, abs=2 * MIB)


class Expands(nn.Module):
    """Its activations take 128 MiB a row, while it reads and computes little."""

    def forward(self, x):
        return x.new_empty(x.size(0), 32 * MIB)[:, :8].zero_() + x


def test_a_graph_and_a_gate_fit_where_one_model_takes_over_half_of_the_card(gpu, tmp_path):
    path = trace(tmp_path / "m.pt", Expands(), ROW)
    config = QUICK | {"batch_sizes": [5]}
    graph = gpu.run(path, config | {"runners": ["TorchScriptCUDAGraph"]}, memory_mib=1000)
    assert graph.statuses == [(5, "ok")]
    gate = gpu.run(path, config | LENIENT, baseline=path, memory_mib=1000)
    assert gate.report.gate.verdict == "pass"


@pytest.mark.parametrize("mig", [False, True])
def test_running_out_of_memory_is_recognised(gpu, tmp_path, mig):
    path = trace(tmp_path / "m.pt", Expands(), ROW)
    outcome = gpu.run(path, QUICK | {"batch_sizes": [1, 16]}, memory_mib=1000, mig=mig)
    assert outcome.statuses == [(1, "ok"), (16, "out_of_memory")]


def test_a_gate_makes_one_context_for_each_pair_and_works_in_exclusive_mode(gpu, small):
    outcome = gpu.run(small, ONE_POINT | LENIENT, baseline=small, exclusive=True)
    (point,) = outcome.report.comparison.points
    assert (point.verdict, point.pairs) == ("pass", 6)
    assert outcome.report.comparison.operators is not None
    # The first look at each model, the sweep, the layers' comparison and the audit make five.
    assert (outcome.contexts, outcome.most_contexts) == (point.pairs + 5, 1)


def test_a_gate_with_no_sizes_checks_batch_1_and_the_saturated_size(gpu, tmp_path):
    """On the stand-in a larger batch costs nothing more, until the card is full."""
    path = trace(tmp_path / "m.pt", Expands(), ROW)
    gate = {"max_slowdown_percent": 10_000, "max_peak_memory_mib": 200}
    report = gpu.run(path, QUICK | {"gate": gate}, path, memory_mib=1000, kernel_us=20_000).report
    assert [point.batch_size for point in report.points] == [1, 2, 4, 8]
    assert [point.batch_size for point in report.comparison.points] == [1, 4]
    assert report.gate.verdict == "pass"


class OneRow(nn.Module):
    def forward(self, x):
        return x.view(1, 8) * 2


def test_a_gate_with_no_sizes_fails_a_model_that_lost_its_batch(gpu, small, tmp_path):
    fixed = trace(tmp_path / "fixed.pt", OneRow(), ROW)
    assert gpu.run(fixed, QUICK | LENIENT, baseline=small).report.gate.verdict == "fail"
    assert gpu.run(fixed, QUICK | LENIENT, baseline=fixed).report.gate.verdict == "pass"


def test_throttled_windows_are_measured_again(gpu, small):
    outcome = gpu.run(small, ONE_POINT, throttle="hw_slowdown", throttled_readings=3)
    assert outcome.report.points[0].throttling == []
    assert "disturbed_gpu" not in outcome.warnings


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"throttle": "sw_thermal_slowdown"}, "stayed throttled (sw_thermal_slowdown)"),
        ({"other_processes": 1}, "Another process was using the GPU"),
    ],
)
def test_a_verdict_on_a_disturbed_card_says_so(gpu, small, state, words):
    gate = {"max_slowdown_percent": 10_000, "min_throughput": 1}
    outcome = gpu.run(small, ONE_POINT | {"gate": gate}, baseline=small, **state)
    assert [words in check.message for check in outcome.report.gate.checks] == [True, True]
    assert words in outcome.warnings["disturbed_gpu"]


def test_tensorrt_is_skipped_where_its_library_is_absent(gpu, small):
    outcome = gpu.run(small, ONE_POINT | {"runners": ["TorchScriptCUDA", "OnnxTensorRT"]})
    assert [run.status for run in outcome.report.runners] == ["OK", "SKIPPED"]


def provider_options(path, tf32):
    from batchgauge.config.runners import RUNNERS
    from batchgauge.config.schema import Config
    from batchgauge_profiling.fixes.base import Recipe
    from batchgauge_profiling.fixes.precision import Tf32
    from batchgauge_profiling.formats.base import ModelFile
    from batchgauge_profiling.runtimes import open_runtime
    from batchgauge_profiling.runtimes.base import Variant
    from batchgauge_profiling.system.devices import open_device

    variant = Variant(Recipe(RUNNERS["OnnxCUDA"], (Tf32(),) * tf32), ModelFile(path, "onnx"))
    session = open_runtime(variant, open_device("cuda"), Config())
    return session._session.get_provider_options()["CUDAExecutionProvider"]


def test_onnx_runtime_uses_tf32_only_when_told_to(gpu, small):
    path = gpu.run(small, ONE_POINT | {"runners": ["OnnxCUDA"]}).outputs / "onnx.onnx"
    used = [gpu.call(provider_options, path, tf32)["use_tf32"] for tf32 in (False, True)]
    assert used == ["0", "1"]


class HalfOnly(nn.Module):
    def forward(self, x):
        return x @ x.new_ones(8, 8).double() if x.size(0) > 1 else x


def test_only_a_shape_error_is_blamed_on_the_batch(gpu, tmp_path):
    config = QUICK | {"batch_sizes": [1, 2], "inputs": [{"shape": [1, 8]}]}
    torch.jit.script(HalfOnly()).save(tmp_path / "dtype.pt")
    _, dtype_error = gpu.run(tmp_path / "dtype.pt", config).report.points
    assert "dtype" in dtype_error.reason and "may limit the batch" not in dtype_error.reason
    _, shape_error = gpu.run(export(tmp_path / "m.pt2", mlp(), ROW), config).report.points
    assert "may limit the batch" in shape_error.reason
