"""A report for a pull request: the answer, then what decided it, then the rest folded away."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from batchgauge.audit import Audit, Finding
from batchgauge.comparison import Change, Check, ComparedPoint, Fix, PointKey
from batchgauge.job import Job
from batchgauge.render import units
from batchgauge.render.answer import best_fix, gravest_first, headline, ranked_fixes
from batchgauge.render.markup import block, code, folded, more, table, text
from batchgauge.report import Layer, Point, Report, RunnerSummary

MAX_BYTES = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""

_Item = TypeVar("_Item")
_MARKS = {
    "pass": "✅",
    "fail": "❌",
    "inconclusive": "⚠️",
    "failed": "❌",
    "cancelled": "🚫",
    "succeeded": "📊",
}


def markdown_report(job: Job, report: Report, audit: Audit | None) -> str:
    # Every table is cut to the same length, the longest that lets the whole fit.
    for rows in (40, 20, 10, 5, 2, 0):
        document = "\n\n".join(_sections(job, report, audit, rows)) + "\n"
        if len(document.encode()) <= MAX_BYTES:
            break
    return document


def _sections(job: Job, report: Report, audit: Audit | None, rows: int) -> Iterator[str]:
    yield f"## {_MARKS.get(job.verdict or job.status, '⏳')} batchgauge: {code(job.name)}"
    yield f"**{text(headline(job, report, audit), 700)}**"
    if job.error:
        yield block(job.error.message)
        if job.error.hint:
            yield "What to do:"
            yield block(job.error.hint)
    yield from _gate(report, rows)
    yield from _comparison(report, rows)
    yield from _speed(report, rows)
    yield from _fixes(report, rows)
    if audit and audit.findings:
        yield folded(f"Findings ({len(audit.findings):,})", _list(audit.findings, _finding, rows))
    if report.layers:
        slowest = sorted(report.layers, key=lambda layer: -layer.time_ms)
        columns = ("Layer", "Type", "Time:", "Share:", "Work:")
        yield folded("Slowest layers", _table(columns, slowest, _layer_row, min(rows, 10)))
    if report.warnings:
        warnings = _list(report.warnings, lambda w: f"{code(w.code)}: {text(w.message)}", rows)
        yield folded(f"Warnings ({len(report.warnings):,})", warnings)
    yield _footer(job, report)


def _gate(report: Report, rows: int) -> Iterator[str]:
    checks = report.gate.checks if report.gate else []
    if report.comparison and report.comparison.points:
        checks = [check for check in checks if check.check != "slowdown"]
    if not checks:
        return
    outcomes = _table(("Verdict", "Check", "Outcome"), gravest_first(checks), _check_row, rows)
    if all(check.verdict == "pass" for check in checks):
        yield folded(f"{units.plural(len(checks), 'check')} passed", outcomes)
    else:
        yield "### Checks"
        yield outcomes


def _check_row(check: Check) -> Sequence[str]:
    subject = f"{text(check.check.replace('_', ' '), 40)}: {text(check.subject, 150)}"
    return _verdict(check.verdict), subject, text(check.message)


def _comparison(report: Report, rows: int) -> Iterator[str]:
    comparison = report.comparison
    if comparison is None or not comparison.points:
        return
    yield "### Against the baseline"
    columns = ("Verdict", "Point", "Baseline:", "This model:", "Change:", "Interval")
    place = _places(comparison.points)

    def row(point: ComparedPoint) -> Sequence[str]:
        bounds = units.interval(point.low_percent, point.high_percent)
        return (
            _verdict(point.verdict),
            place(point),
            units.ms(point.baseline_latency_ms),
            units.ms(point.candidate_latency_ms),
            f"**{units.change(point.change_percent)}**",
            text(point.reason) if point.reason and point.change_percent is None else bounds,
        )

    yield _table(columns, gravest_first(comparison.points), row, rows)
    drift = comparison.output_error
    yield (
        f"Median latencies; positive is slower. A point fails when its whole interval is above "
        f"{comparison.max_slowdown_percent:g}%."
        + ("" if drift is None else f" Output drift: {units.error(drift)}.")
    )
    if moved := comparison.layers or comparison.operators:
        titles = ("Layer", "Before:", "After:", "Change:", "What changed")
        changes = _table(titles, moved, _change_row, min(rows, 5))
        # In a comparison that passed, the layers' movements are mostly noise.
        passed = all(point.verdict == "pass" for point in comparison.points)
        yield folded("Layers that moved", changes) if passed else changes
    for title, findings in (
        ("New findings", comparison.findings_added),
        ("Findings that went", comparison.findings_removed),
    ):
        if findings:
            yield f"{title}:\n\n{_list(findings, _finding, min(rows, 5))}"


def _change_row(change: Change) -> Sequence[str]:
    notes: list[str] = [] if change.status == "changed" else [change.status]
    if change.change_flops:
        notes.append(f"{'+' * (change.change_flops > 0)}{units.flops(change.change_flops)}")
    return (
        code(change.path or change.type),
        units.ms(change.baseline_ms),
        units.ms(change.candidate_ms),
        units.change_ms(change.change_ms),
        text("; ".join([*notes, *change.notes]), 200),
    )


def _speed(report: Report, rows: int) -> Iterator[str]:
    if len(report.summary) > 1 or any(not runner.batches for runner in report.summary):
        yield "### Runners"
        columns = ("Runner", "Best batch:", "Throughput:", "Why the sweep stopped")
        yield _table(columns, report.summary, _runner_row, rows)
    if not report.points:
        return
    place = _places(report.points)

    def row(point: Point) -> Sequence[str]:
        notes = [] if point.status == "ok" else [point.status.replace("_", " ")]
        notes += ["saturated"] * point.saturated + [point.reason or ""] * (not point.measured)
        return (
            place(point),
            units.ms(point.p50_latency),
            units.ms(point.p99_latency),
            units.rate(point.throughput, point.batch_size),
            units.size(point.peak_memory_bytes),
            text("; ".join(filter(None, notes)), 150),
        )

    columns_of_points = ("Point", "p50:", "p99:", "Throughput:", "Peak memory:", "Note")
    points = _table(columns_of_points, report.points, row, rows)
    if report.comparison or len(report.points) > 12:
        yield folded(
            f"Latency and throughput ({units.plural(len(report.points), 'point')})", points
        )
    else:
        yield "### Latency and throughput"
        yield points


def _runner_row(runner: RunnerSummary) -> Sequence[str]:
    return (
        f"{code(runner.model, 60)} on {code(runner.runner, 40)}",
        units.count(runner.best_batch_size),
        units.rate(runner.best_throughput, runner.best_batch_size),
        text(runner.stop_reason or "", 200),
    )


def _fixes(report: Report, rows: int) -> Iterator[str]:
    if not report.fixes:
        return
    yield "### Measured fixes"
    columns = ("Fix", "Speed-up:", "Interval", "Output error:", "Outcome")
    yield _table(columns, ranked_fixes(report), _fix_row, rows)
    if (best := best_fix(report)) and best.code:
        yield block(best.code, "python")


def _fix_row(fix: Fix) -> Sequence[str]:
    outcome = "recommended" if fix.recommended else text(fix.reason or fix.status, 200)
    return (
        text(fix.title, 100),
        units.speedup(fix.speedup),
        units.interval(fix.speedup_low, fix.speedup_high, units.speedup),
        units.error(fix.output_error),
        "**best**" if fix.best else outcome,
    )


def _finding(finding: Finding) -> str:
    share = f", {units.share(finding.share)} of the time" if finding.share else ""
    source = f", {code(finding.source)}" if finding.source else ""
    title = f"**{finding.severity}** {code(finding.rule, 60)}{share}{source}"
    return f"{title}: {text(finding.message, 400)} **Fix:** {text(finding.fix, 400)}"


def _layer_row(layer: Layer) -> Sequence[str]:
    return (
        code(layer.path or "(root)"),
        text(layer.type, 60),
        units.ms(layer.time_ms),
        units.share(layer.share),
        units.flops(layer.flops or None),
    )


def _footer(job: Job, report: Report) -> str:
    environment = report.environment
    torch = environment.versions.get("torch")
    facts = [
        f"Job {code(job.id)}",
        *(f"{key} {code(job.labels[key])}" for key in ("branch", "commit") if job.labels.get(key)),
        text(environment.device_name, 100),
        f"torch {text(torch, 40)}" if torch else "",
    ]
    return f"<sub>{' · '.join(filter(None, facts))}</sub>"


def _places(points: Sequence[PointKey]) -> Callable[[PointKey], str]:
    """Names a point by just what tells it from the others."""
    models = len({(p.model, p.runner) for p in points}) > len({p.runner for p in points})
    runners = len({p.runner for p in points}) > 1
    samples = len({p.sample for p in points}) > 1

    def place(point: PointKey) -> str:
        parts = [
            code(point.model, 60) if models else "",
            code(point.runner, 40) if runners else "",
            f"sample {point.sample}" if samples else "",
            "no batching" if point.batch_size is None else f"batch {point.batch_size}",
        ]
        return ", ".join(filter(None, parts))

    return place


def _verdict(verdict: str) -> str:
    return f"{_MARKS[verdict]} {verdict}"


def _table(
    columns: Sequence[str], items: Sequence[_Item], row: Callable[[_Item], Sequence[str]], rows: int
) -> str:
    return table(columns, [row(item) for item in items[:rows]], left_out=len(items) - rows)


def _list(items: Sequence[_Item], line: Callable[[_Item], str], rows: int) -> str:
    lines = "\n".join(f"- {line(item)}" for item in items[:rows])
    return f"{lines}\n\n{more(len(items) - rows)}" if len(items) > rows else lines
