import pytest

from batchgauge.comparison import ComparedPoint, Comparison
from batchgauge.config.schema import Config
from batchgauge.report import Point, RunnerOutcome
from batchgauge.stats.gate import judge

KEY = {"model": "torchscript", "runner": "TorchScriptCPU", "sample": 0}
RAN = [RunnerOutcome(model="torchscript", runner="TorchScriptCPU", status="OK")]


def point(batch_size=1, **changes):
    figures = {
        "p99_latency": 10,
        "throughput": 100,
        "request_count": 300,
        "peak_memory_bytes": 2**21,
    }
    return Point(**KEY, batch_size=batch_size, **{"status": "ok", **figures, **changes})


def comparison(*verdicts, **more):
    points = [ComparedPoint(**KEY, batch_size=1, verdict=verdict, **more) for verdict in verdicts]
    return Comparison(baseline_sha256="0" * 64, max_slowdown_percent=5, points=points)


def test_no_baseline_and_no_budget_is_no_verdict():
    assert judge(Config(), RAN, [point()], None) is None


@pytest.mark.parametrize(
    ("gate", "points", "verdict"),
    [
        ({"max_p99_latency_ms": 10}, [point()], "pass"),
        ({"max_p99_latency_ms": 10}, [point(), point(2, p99_latency=11)], "fail"),
        ({"max_p99_latency_ms": 10}, [point(request_count=299)], "inconclusive"),
        ({"min_throughput": 150}, [point(), point(2, throughput=150)], "pass"),
        ({"min_throughput": 150}, [point()], "fail"),
        ({"max_peak_memory_mib": 2}, [point()], "pass"),
        ({"max_peak_memory_mib": 1.9}, [point()], "fail"),
        ({"max_peak_memory_mib": 9}, [point(), point(2, peak_memory_bytes=None)], "inconclusive"),
        ({"max_output_error": 0.1}, [point()], "inconclusive"),
        ({"max_output_error": 0.1}, [point(output_error=0.2)], "fail"),
        ({"max_output_error": 0.1}, [point(output_error=0), point(2)], "inconclusive"),
        ({"max_output_error": 1}, [point(output_error=0), point(2, output_mismatch="NaN")], "fail"),
    ],
)
def test_budgets(gate, points, verdict):
    assert judge(Config(gate=gate), RAN, points, None).verdict == verdict


@pytest.mark.parametrize(
    ("verdicts", "verdict"),
    [
        (["pass", "pass"], "pass"),
        (["pass", "inconclusive"], "inconclusive"),
        (["inconclusive", "fail", "pass"], "fail"),
        ([], "inconclusive"),
    ],
)
def test_the_worst_check_decides(verdicts, verdict):
    assert judge(Config(), RAN, [point()], comparison(*verdicts)).verdict == verdict


def test_a_runner_that_did_not_run_is_never_a_pass():
    skipped = RunnerOutcome(model="onnx", runner="OnnxCPU", status="SKIPPED", reason="No library.")
    assert judge(Config(), [*RAN, skipped], [point()], comparison("pass")).verdict == "inconclusive"


def test_outputs_of_another_shape_break_the_error_budget():
    changed = comparison("pass", output_mismatch="The outputs' shapes differ.")
    assert judge(Config(gate={"max_output_error": 1}), RAN, [point()], changed).verdict == "fail"
    assert judge(Config(), RAN, [point()], changed).verdict == "pass"


@pytest.mark.parametrize(
    ("settings", "verdict"),
    [
        ({"labels": {"branch": "topic"}}, "inconclusive"),
        ({"labels": {"branch": "main"}}, "pass"),
        ({"gate": {"allow_missing_baseline": True}}, "pass"),
        ({"gate": {"allow_missing_baseline": True, "min_throughput": 101}}, "fail"),
    ],
)
def test_a_missing_baseline(settings, verdict):
    config = Config(name="net", baseline={"branch": "main"}, **settings)
    assert judge(config, RAN, [point()], None).verdict == verdict
