import pytest

from batchgauge.comparison import (
    BudgetPoint,
    ComparedPoint,
    Comparison,
    Estimate,
    Quality,
    RowCheck,
)
from batchgauge.config.schema import Config
from batchgauge.report import Facts, Point, RunnerOutcome
from batchgauge.stats.gate import judge as judge_facts
from batchgauge.stats.summary import build_report

KEY = {"model": "torchscript", "runner": "TorchScriptCPU", "sample": 0}
RAN = [RunnerOutcome(model="torchscript", runner="TorchScriptCPU", status="OK")]


def judge(config, runners, points, comparison, **facts):
    return judge_facts(config, Facts(runners=runners, comparison=comparison, **facts), points)


def point(batch_size=1, **changes):
    figures = {"avg_latency": 1, "p99_latency": 1, "throughput": 100 * batch_size}
    return Point(**KEY, batch_size=batch_size, **{"status": "ok", **figures, **changes})


def budget(batch_size=1, p99=10, rate=100, memory=2, **more):
    """Each interval reaches 10% to either side."""
    figures = {"p99_latency_ms": p99, "throughput": rate, "peak_memory_mib": memory}
    estimates = {k: v and Estimate(value=v, low=0.9 * v, high=1.1 * v) for k, v in figures.items()}
    return BudgetPoint(**KEY, batch_size=batch_size, **estimates, **more)


def comparison(*verdicts, **more):
    points = [ComparedPoint(**KEY, batch_size=1, verdict=verdict, **more) for verdict in verdicts]
    return Comparison(baseline_sha256="0" * 64, max_slowdown_percent=5, points=points)


def test_no_baseline_and_no_budget_is_no_verdict():
    assert judge(Config(), RAN, [point()], None) is None


P99_AND_RATE = {"max_p99_latency_ms": 70, "min_throughput": 50}


@pytest.mark.parametrize(
    ("limits", "budgets", "verdicts"),
    [
        (
            {"max_p99_latency_ms": 12},
            [budget(), budget(2, 12), budget(4, 14)],
            "pass inconclusive fail",
        ),
        ({"max_p99_latency_ms": 99}, [budget(unstable=True)], "inconclusive"),
        ({"min_throughput": 150}, [budget(), budget(2, rate=170)], "pass"),
        ({"min_throughput": 150}, [budget(), budget(2, rate=155)], "inconclusive"),
        ({"min_throughput": 150}, [budget(), budget(2, rate=900, unstable=True)], "inconclusive"),
        ({"min_throughput": 150}, [budget(), budget(2, rate=None)], "fail"),
        (P99_AND_RATE, [budget(1, 30, 30), budget(8, 195, 60)], "pass fail fail"),
        (P99_AND_RATE, [budget(1, 30, 30), budget(8, 70, 60)], "pass inconclusive inconclusive"),
        (P99_AND_RATE, [budget(1, 30, 60), budget(8, 195, 90)], "pass fail pass"),
        (P99_AND_RATE, [budget(8, 195, 90)], "fail fail"),
        (
            {"max_peak_memory_mib": 3},
            [budget(memory=m) for m in (2, 3, 4, None)],
            "pass inconclusive fail inconclusive",
        ),
    ],
)
def test_a_budget_is_judged_by_its_interval(limits, budgets, verdicts):
    points = [point(each.batch_size) for each in budgets]
    checks = judge(Config(gate=limits, batch_sizes=[1]), RAN, points, None, budgets=budgets).checks
    assert [check.verdict for check in checks] == verdicts.split()


def test_only_a_size_that_meets_the_latency_budget_is_called_best():
    facts = Facts(runners=RAN, budgets=[budget(1, 30), budget(8, 195)])
    (summary,) = build_report(facts, [point(), point(8)], 70).summary
    assert (summary.best_batch_size, summary.largest_batch_within_budget) == (1, 1)
    assert build_report(facts, [point(), point(8)], None).summary[0].best_batch_size == 8


def scored(low, high, **more):
    return RowCheck(
        rows=50,
        quality=Quality(metric="top1", score=high, low=low, high=high, rows=50, rows_needed=299),
        **more,
    )


@pytest.mark.parametrize(
    ("rows", "verdict", "words"),
    [
        ([scored(0.99, 1)], "pass", "95% confidence"),
        ([scored(0.9, 0.98)], "fail", "at least 0.99"),
        ([scored(0.9, 1)], "inconclusive", "it takes 299"),
        ([scored(0.99, 1, reason="Time ran out.")], "inconclusive", "Time ran out."),
        ([RowCheck(output_mismatch="Other shapes.")], "fail", "Other shapes."),
        ([], "inconclusive", "Send a `dataset`"),
    ],
)
def test_quality(rows, verdict, words):
    config = Config(quality={"min": 0.99})
    check = judge(config, RAN, [point()], comparison("pass"), row_checks=rows).checks[-1]
    assert (check.check, check.verdict) == ("quality", verdict)
    assert words in check.message


def test_quality_without_a_baseline_is_inconclusive_unless_it_is_for_the_fixes():
    assert judge(Config(quality={"min": 0.9}), RAN, [point()], None).verdict == "inconclusive"
    assert judge(Config(quality={"min": 0.9}, try_fixes=True), RAN, [point()], None) is None


@pytest.mark.parametrize(
    ("gate", "points", "verdict"),
    [
        ({"max_output_error": 0.1}, [point()], "inconclusive"),
        ({"max_output_error": 0.1}, [point(output_error=0.2)], "fail"),
        ({"max_output_error": 0.1}, [point(output_error=0), point(2)], "inconclusive"),
        ({"max_output_error": 1}, [point(output_error=0), point(2, output_mismatch="NaN")], "fail"),
    ],
)
def test_the_error_budget(gate, points, verdict):
    assert judge(Config(gate=gate, batch_sizes=[1, 2]), RAN, points, None).verdict == verdict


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
        ({"gate": {"allow_missing_baseline": True, "min_throughput": 120}}, "fail"),
    ],
)
def test_a_missing_baseline(settings, verdict):
    config = Config(name="net", baseline={"branch": "main"}, **settings)
    assert judge(config, RAN, [point()], None, budgets=[budget()]).verdict == verdict
