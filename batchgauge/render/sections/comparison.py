"""What decided the verdict: the gate's checks, and the changes from the baseline."""

from collections.abc import Sequence

from batchgauge.audit import Audit
from batchgauge.comparison import Change, Check, ComparedPoint, Comparison
from batchgauge.render import units
from batchgauge.render.answer import failures_first
from batchgauge.render.layout import Cell, Column, Section
from batchgauge.render.sections.speed import point_namer
from batchgauge.report import Report

_MAX_CHANGES = 10


def checks(report: Report, audit: Audit | None) -> Section:
    rows = report.gate.checks if report.gate else []
    if report.comparison and report.comparison.points:
        # Each slowdown check repeats a row of the compared points.
        rows = [check for check in rows if check.check != "slowdown"]
    columns: list[Column[Check]] = [
        Column("Verdict", lambda c: Cell(c.verdict, "badge")),
        Column("Check", lambda c: Cell(c.check.replace("_", " "), note=c.subject)),
        Column("Outcome", lambda c: c.message),
    ]
    passed = all(check.verdict == "pass" for check in rows)
    return Section("Checks", columns, failures_first(rows), folded=passed, tab="comparison")


def points(report: Report, audit: Audit | None) -> Section | None:
    if (comparison := report.comparison) is None:
        return None
    name = point_namer(comparison.points)
    columns: list[Column[ComparedPoint]] = [
        Column("Verdict", lambda p: Cell(p.verdict, "badge")),
        Column("Point", lambda p: Cell(name(p), note=p.reason or "")),
        Column("Baseline", lambda p: units.ms(p.baseline_latency_ms), "number"),
        Column("This model", lambda p: units.ms(p.candidate_latency_ms), "number"),
        Column(
            "Change", lambda p: Cell(units.change(p.change_percent), "strong", p.verdict), "number"
        ),
        Column("Interval", lambda p: units.interval(p.low_percent, p.high_percent), "number"),
        Column("Process pairs", lambda p: str(p.pairs), "number", dashboard_only=True),
    ]
    note = (
        "Median latencies; positive is slower. A point fails when its whole interval is above "
        f"+{comparison.max_slowdown_percent:g}%."
    )
    if comparison.output_error is not None:
        note += f" Output drift: {units.error(comparison.output_error)}."
    rows = failures_first(comparison.points)
    return Section("Against the baseline", columns, rows, note, tab="comparison")


def moved_layers(report: Report, audit: Audit | None) -> Section | None:
    c = report.comparison
    return _moved("Layer", c.layers, c) if c else None


def moved_operators(report: Report, audit: Audit | None) -> Section | None:
    c = report.comparison
    return _moved("Operator", c.operators, c) if c else None


def _moved(kind: str, changes: Sequence[Change], comparison: Comparison) -> Section:
    largest = sorted(changes, key=lambda change: -abs(change.change_ms))[:_MAX_CHANGES]
    scale = max((abs(change.change_ms) for change in largest), default=0) or 1

    def name(change: Change) -> Cell:
        return Cell(change.path or "(root)", "code", note=change.type * (kind == "Layer"))

    def amount(change: Change) -> Cell:
        tone = "slower" if change.change_ms > 0 else "faster"
        return Cell(units.change_ms(change.change_ms), tone=tone, bar=abs(change.change_ms) / scale)

    columns: list[Column[Change]] = [
        Column(kind, name),
        Column("Baseline", lambda c: units.ms(c.baseline_ms), "number"),
        Column("This model", lambda c: units.ms(c.candidate_ms), "number"),
        Column("Change", amount, "number"),
        Column("What changed", _what_changed),
    ]
    rows = sorted(largest, key=lambda change: -change.change_ms)
    passed = all(point.verdict == "pass" for point in comparison.points)
    note = "The comparison passed, so these changes are mostly noise." if passed else ""
    folded = passed or (kind == "Operator" and bool(comparison.layers))
    title = f"{kind}s that moved"
    return Section(title, columns, rows, note, max_rows=5, folded=folded, tab="comparison")


def _what_changed(change: Change) -> str:
    notes: list[str] = [] if change.status == "changed" else [change.status]
    if change.change_flops:
        notes.append(f"{'+' * (change.change_flops > 0)}{units.flops(change.change_flops)}")
    return "; ".join([*notes, *change.notes])
