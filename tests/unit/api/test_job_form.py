"""A stored config, shown in the form and sent unchanged, is the same config."""

import pytest

from batchgauge.config.load import parse_config
from batchgauge.config.resolve import resolve_config
from batchgauge.limits import DEFAULT_LIMITS
from batchgauge.packages import inspect_package
from batchgauge_api.dashboard.job_form import Filled, from_config, to_config
from batchgauge_api.problems import Problem
from harness.api import script_archive


@pytest.mark.parametrize(
    "given",
    [
        "{}",
        "{batch_dim: null, window_size: 25, throughput_cutoff_threshold: null}",
        "{max_batch_size: 6, max_window_ms: null, labels: {commit: '1e5', v: '1.10', 'no': 'yes'}}",
        "{runners: [OnnxCPU, TorchScriptCPU], gate: {max_slowdown_percent: 5}}",
        "{runners: [TorchCompileCPU], gate: {max_slowdown_percent: 0, min_throughput: 9}}",
        "{fixes: {only: [freeze]}, quality: {min: 0.9999999}}",
        "{fixes: {only: [freeze]}, try_fixes: false}",
        "{inputs: [{shape: [1, n], batch_dim: null}, {value: null}], dims: {n: [2]}}",
        "{name: 'é: #', baseline: {branch: main, passing: true}}",
        "{serving: {max_p99_latency_ms: 0.5, request_rate: 0.00001, price_per_hour: 2}}",
    ],
)
def test_a_config_survives_the_form(tmp_path, given):
    (tmp_path / "model.pt").write_bytes(script_archive())
    package = inspect_package(tmp_path / "model.pt", DEFAULT_LIMITS)

    def resolved(config):
        return resolve_config(parse_config(config), package, filename="m.pt", default_device="cpu")

    stored = resolved(given)
    assert resolved(to_config(from_config(stored, {}), DEFAULT_LIMITS)) == stored


@pytest.mark.parametrize(
    ("controls", "box", "part"),
    [
        ({"name": "a"}, "name: b", "name"),
        ({"baseline.branch": "main"}, "", "name"),
        ({"serving.request_rate": "9"}, "", "serving.max_p99_latency_ms"),
        ({"quality.min": "99"}, "", "quality.min"),
        ({"quality.min": "0.9"}, "quality: high", "config"),
        ({}, "a: [", "config"),
    ],
)
def test_a_refusal_names_the_control_at_fault(controls, box, part):
    with pytest.raises(Problem) as raised:
        to_config(Filled(controls, box), DEFAULT_LIMITS)
    assert raised.value.part == part
