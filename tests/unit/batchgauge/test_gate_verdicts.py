import pytest

from batchgauge.audit import Finding
from batchgauge.comparison import ComparedPoint, Comparison, Fix
from batchgauge.config.runners import RUNNERS
from batchgauge.config.schema import Config
from batchgauge.errors import ModelError
from batchgauge.report import Layer, Point, RunnerOutcome
from batchgauge.stats.gate import judge
from batchgauge.stats.paired import Interval
from batchgauge_profiling.fixes.base import REMEDIES, Situation, combine
from batchgauge_profiling.layers.changes import layer_changes, new_findings
from batchgauge_profiling.measure.pairs import BASELINE, CANDIDATE, Contest
from batchgauge_profiling.runtimes.base import Recipe
from batchgauge_profiling.steps.compare import judge_contest
from batchgauge_profiling.steps.try_fixes import assess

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


def contest(**state):
    return Contest(variants=(None, None), samples=(None, None), batch_size=1, **state)


@pytest.mark.parametrize(
    ("side", "code", "verdict", "words"),
    [
        (CANDIDATE, "out_of_memory", "inconclusive", "do not fit in memory together"),
        (None, "model_failed", "inconclusive", "could not be loaded side by side"),
        (BASELINE, "model_crashed", "inconclusive", "The baseline does not run"),
        (CANDIDATE, "model_crashed", "fail", "The candidate failed"),
    ],
)
def test_a_failure_between_the_pairs(side, code, verdict, words):
    ended = contest(failure=(side, ModelError(code, "It broke.")), interval=Interval(0, -1, 1))
    judged = judge_contest(point(), ended, 5)
    assert judged.verdict == verdict
    assert words in judged.reason


@pytest.mark.parametrize(
    ("interval", "error", "reason"),
    [
        (Interval(-50, -60, -40), 1e-4, None),
        (Interval(-50, -60, -40), 1e-2, "Its output error, 0.01, is over 0.001."),
        (Interval(-50, -60, -40), None, "Its outputs hold no numbers to check."),
        (Interval(-10, -20, -1), 0, "It is not surely 2% faster."),
        (Interval(10, 5, 20), 0, "It is slower."),
    ],
)
def test_only_a_sure_and_faithful_fix_is_recommended(interval, error, reason):
    fix = Fix(name="freeze", title="Freeze", status="skipped", tolerance=1e-3)
    fix = assess(fix, contest(interval=interval, output_error=error))
    assert (fix.recommended, fix.reason) == (reason is None, reason)
    assert fix.speedup == pytest.approx(1 / (1 + interval.change / 100))
    assert fix.speedup_low < fix.speedup < fix.speedup_high


@pytest.mark.parametrize(
    ("winners", "used", "runner"),
    [
        ("freeze channels-last", "freeze channels-last", "TorchScriptCUDA"),
        ("tf32 cuda-graph torch-compile freeze", "cuda-graph tf32 freeze", "TorchScriptCUDAGraph"),
        ("torch-compile freeze channels-last", "torch-compile channels-last", "TorchCompileCUDA"),
        ("onnx-runtime freeze channels-last", "onnx-runtime", "OnnxCUDA"),
    ],
)
def test_the_best_fixes_are_combined_where_they_fit(winners, used, runner):
    remedies = {remedy.name: remedy for remedy in REMEDIES}
    situation = Situation(Recipe(RUNNERS["TorchScriptCUDA"]), None, frozenset())
    chosen, recipe = combine([remedies[name] for name in winners.split()], situation)
    assert ([remedy.name for remedy in chosen], recipe.runner.name) == (used.split(), runner)


def test_layers_and_findings_that_came_or_went():
    def layer(path, time_ms, dtype="float32"):
        return Layer(path=path, type="Linear", time_ms=time_ms, share=0, dtype=dtype)

    changes = layer_changes(
        [layer("a", 1), layer("b", 2)], [layer("a", 4, "float64"), layer("c", 1)]
    )
    assert [(c.path, c.status, c.change_ms, c.notes) for c in changes] == [
        ("a", "changed", 3, ["dtype: float32 → float64"]),
        ("c", "added", 1, []),
        ("b", "removed", -2, []),
    ]
    old, same, new = (Finding(rule=rule, severity="low", message="", fix="") for rule in "abc")
    assert new_findings([same, new], [old, same]) == [new]
