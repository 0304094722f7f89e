"""A job's answer in one sentence: the verdict, the best batch size and the best fix."""

import re
from collections.abc import Iterable, Iterator
from typing import TypeVar

from batchgauge.audit import Audit, Finding
from batchgauge.comparison import Check, ComparedPoint, Comparison, Fix
from batchgauge.job import Job
from batchgauge.render import units
from batchgauge.render.serving_answer import serving_answer
from batchgauge.report import Point, Report, RunnerSummary
from batchgauge.serving import Serving
from batchgauge.text import one_line

_Judged = TypeVar("_Judged", Check, ComparedPoint)

_CLAUSE_LIMIT = 200
_SENTENCE_END = re.compile(r"(?<!e\.g)(?<!i\.e)[.!?](?:\s|$)")
_OUTCOMES = {"pass": "passed", "fail": "failed", "inconclusive": "is inconclusive"}
_ORDER = {"fail": 0, "inconclusive": 1, "pass": 2}
_FAILURES = {
    "out_of_memory": "ran out of memory (use a larger device, or set `max_batch_size`)",
    "unsupported": "did not run (export the model with free sizes)",
    "failed": "failed (see the job's log)",
}


def headline(job: Job, report: Report, audit: Audit | None) -> str:
    """Plain text on one line, which a caller still escapes for its own medium."""
    if job.status != "succeeded":
        return _sentence(_state(job))
    if report.serving:
        return _sentence(_verdict(report), _gain(report), serving_answer(report.serving))
    return _sentence(
        _verdict(report),
        _slower_layer(report),
        _identical(report),
        _speed(report),
        *_caveats(report),
        _advice(report, audit),
    )


def verdict_sentence(report: Report) -> str:
    return _sentence(_verdict(report) or "the job had no gate", _identical(report))


def serving_sentence(serving: Serving) -> str:
    return _sentence(serving_answer(serving))


def gate_notice(job: Job, report: Report) -> str | None:
    """So that nobody takes a job that checked nothing for one that passed."""
    if job.status != "succeeded" or report.gate is not None:
        return None
    return "This job had no gate, so nothing was checked. Give it a baseline or a budget."


def slowest_sample(report: Report, runner: RunnerSummary) -> str | None:
    """The name of the sample that a runner's best figures are of, if they are of one."""
    own = (point for point in report.points if point.sample == runner.slowest_sample)
    return next((one_line(point.sample_label, 60) for point in own), None)


def fastest_runner(report: Report) -> RunnerSummary | None:
    measured = (runner for runner in report.summary if runner.best_throughput is not None)
    return max(measured, key=lambda runner: runner.best_throughput or 0, default=None)


def best_fix(report: Report) -> Fix | None:
    return next((fix for fix in report.fixes if fix.best), None)


def _severe_finding(audit: Audit | None) -> Finding | None:
    findings = audit.findings if audit else []
    return next((finding for finding in findings if finding.severity == "high"), None)


def worst_point(report: Report) -> ComparedPoint | None:
    points = report.comparison.points if report.comparison else []
    return min(points, key=lambda p: (_ORDER[p.verdict], -(p.change_percent or 0)), default=None)


def failures_first(judged: Iterable[_Judged]) -> list[_Judged]:
    return sorted(judged, key=lambda item: _ORDER[item.verdict])


def _sentence(*clauses: str | None) -> str:
    sentence = "; ".join(filter(None, clauses)) or "nothing was measured"
    return f"{sentence[0].upper()}{sentence[1:]}{'' if sentence.endswith('…') else '.'}"


def _state(job: Job) -> str:
    if job.status == "failed":
        return f"the job failed: {_quoted(job.error.message)}" if job.error else "the job failed"
    if job.status == "cancelled":
        return "the job was cancelled"
    if job.status == "running":
        return f"the job is running, {job.progress:.0%} done"
    if job.queue and job.queue.reason:
        return f"the job is waiting: {_quoted(job.queue.reason)}"
    if job.queue and job.queue.position > 1:
        return f"the job is number {job.queue.position:,} in the queue"
    return "the job is next in the queue" if job.queue else "the job is waiting"


def _verdict(report: Report) -> str | None:
    if report.gate is None:
        return None
    verdict = report.gate.verdict
    outcome = f"the gate {_OUTCOMES[verdict]}"
    deciding = [check for check in report.gate.checks if check.verdict == verdict]
    worst = worst_point(report)
    if (
        report.comparison
        and worst
        and worst.verdict == verdict
        and worst.change_percent is not None
    ):
        limit = report.comparison.max_slowdown_percent
        return f"{outcome}: {_slowdown(worst, report.comparison)} (limit {limit:g}%)"
    if verdict == "pass" and len(deciding) > 1:
        return f"{outcome} all {len(deciding):,} checks"
    return f"{outcome}: {_quoted(deciding[0].message)}" if deciding else outcome


def _slower_layer(report: Report) -> str | None:
    if not report.comparison or all(point.verdict != "fail" for point in report.comparison.points):
        return None
    layer = next(iter(report.comparison.layers), None)
    if layer is None or layer.low_ms is None or layer.low_ms <= 0:
        return None
    return f"the layer that added most is {one_line(layer.path, 80) or '(root)'}"


def _identical(report: Report) -> str | None:
    if (
        report.comparison
        and report.model
        and report.comparison.baseline_sha256 == report.model.sha256
    ):
        return "the model and its baseline are identical files"
    return None


def _slowdown(worst: ComparedPoint, comparison: Comparison) -> str:
    change, points = worst.change_percent or 0, len(comparison.points)
    where = f" at batch {worst.batch_size}" if points > 1 and worst.batch_size else ""
    if len({point.sample for point in comparison.points}) > 1:
        where += f" for {one_line(worst.sample_label, 60)}"
    if worst.verdict == "inconclusive":
        bounds = units.interval(worst.low_percent, worst.high_percent)
        level = f"at {comparison.confidence:.0%} confidence"
        return f"the change in latency{where} may be anywhere from {bounds}, {level}"
    if (worst.low_percent or 0) <= 0 <= (worst.high_percent or 0):
        return f"no {'slowdown' if points > 1 else 'change'} from the baseline was found"
    return f"{abs(change):,.1f}% {'slower' if change > 0 else 'faster'} than the baseline{where}"


def _speed(report: Report) -> str | None:
    runner = fastest_runner(report)
    if runner is None:
        return None
    size = runner.best_batch_size
    rate = units.rate(runner.best_throughput, size)
    on = f" on {one_line(runner.runner, 40)}" if len(report.summary) > 1 else ""
    sample = slowest_sample(report, runner)
    if sample:
        on += f" for {sample}, the slowest sample"
    elif (samples := max(batch.samples for batch in runner.batches)) > 1:
        rate += f", the mean of {samples} samples"
    if len(runner.batches) > 1:
        return f"throughput is best at batch {size}{on}, with {rate}"
    latencies = runner.batches[0].avg_latency
    latency = units.ms(latencies.max if sample else latencies.avg)
    return f"{'a call' if size is None else f'batch {size}'} takes {latency}{on} ({rate})"


def _caveats(report: Report) -> Iterator[str]:
    """What the claim of the best throughput rests on or leaves out, and the cure."""
    runner = fastest_runner(report)
    if runner is None:
        return
    own = [p for p in report.points if (p.model, p.runner) == (runner.model, runner.runner)]
    if unstable := [point for point in own if point.status == "unstable"]:
        yield (
            f"the timing of {_sizes(unstable)} was unstable "
            "(raise `max_trials`, or use a quieter machine)"
        )
    for status, outcome in _FAILURES.items():
        if failed := [point for point in own if point.status == status]:
            yield f"{_sizes(failed)} {outcome}"
    if idle := [outcome.runner for outcome in report.runners if outcome.status == "FAIL"]:
        others = f" and {units.plural(len(idle) - 1, 'other runner')}" * (len(idle) > 1)
        yield f"{one_line(idle[0], 40)}{others} failed (see Runners for the cause)"


def _sizes(points: list[Point]) -> str:
    sizes = sorted({point.batch_size for point in points if point.batch_size})
    if len(sizes) > 3:
        return f"{len(sizes)} batch sizes from {sizes[0]}"
    return f"batch {', '.join(map(str, sizes))}" if sizes else units.plural(len(points), "sample")


def _gain(report: Report) -> str | None:
    if fix := best_fix(report):
        return f"the best fix is {units.speedup(fix.speedup)} as fast: {_quoted(fix.title)}"
    return None


def _advice(report: Report, audit: Audit | None) -> str | None:
    if gain := _gain(report):
        return gain
    if any(fix.status == "measured" for fix in report.fixes):
        return "no fix that was tried is both measurably faster and within tolerance"
    if finding := _severe_finding(audit):
        return f"the audit flags `{one_line(finding.rule, 40)}`, and no fix was measured"
    return None


def _quoted(message: str) -> str:
    """A message's first sentence, made fit to continue a sentence."""
    first = one_line(_SENTENCE_END.split(message.strip(), maxsplit=1)[0], _CLAUSE_LIMIT)
    # Only an ordinary word loses its capital: ONNX and TorchScript keep theirs.
    ordinary = re.match(r"(A|[A-Z][a-z]+)[ ,](?![A-Z][a-z]+\b)", first)
    return (first[0].lower() + first[1:] if ordinary else first).rstrip(":")
