"""What decided the verdict: the gate's checks, and the changes from the baseline."""

from collections.abc import Sequence

from batchgauge.audit import Audit
from batchgauge.comparison import Change, Check, ComparedPoint, Comparison, RowCheck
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
        Column(
            f"{comparison.confidence:.0%} interval",
            lambda p: units.interval(p.low_percent, p.high_percent),
            "number",
        ),
        Column("Process pairs", lambda p: str(p.pairs), "number", dashboard_only=True),
    ]
    note = (
        "Median latencies; positive is slower. A point fails when its whole interval is above "
        f"+{comparison.max_slowdown_percent:g}%."
    )
    if comparison.output_error is not None:
        note += f" Output drift: {units.error(comparison.output_error)}."
    if checked := max((check.rows for check in report.row_checks), default=0):
        note += f" Outputs were compared on {units.plural(checked, 'row')}."
    if (quality := comparison.quality) and quality.score is not None:
        note += f" Quality by {quality.metric}: {units.score(quality.score)}"
        note += (
            f", and at least {units.score(quality.low)} at 95% confidence." if quality.low else "."
        )
    rows = failures_first(comparison.points)
    return Section("Against the baseline", columns, rows, note, tab="comparison")


def rows_checked(report: Report, audit: Audit | None) -> Section:
    def quality(check: RowCheck) -> Cell | None:
        known = check.quality
        return Cell(units.score(known.score), note=known.metric) if known else None

    def notes(check: RowCheck) -> str:
        why = [check.output_mismatch, check.reason, check.quality.reason if check.quality else ""]
        return " ".join(filter(None, why))

    columns: list[Column[RowCheck]] = [
        Column("Runner", lambda c: c.runner),
        Column("Rows", lambda c: units.count(c.rows), "number"),
        Column("Largest error", lambda c: units.error(c.output_error), "number"),
        Column("In row", lambda c: units.count(c.worst_row if c.output_error else None), "number"),
        Column("Quality", quality, "number"),
        Column(
            "95% lower bound", lambda c: units.score(c.quality.low if c.quality else None), "number"
        ),
        Column("Notes", notes),
    ]
    folded = report.gate is None or report.gate.verdict == "pass"
    return Section("Outputs", columns, report.row_checks, folded=folded, tab="comparison")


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
        Column(
            "95% interval", lambda c: units.interval(c.low_ms, c.high_ms, units.change_ms), "number"
        ),
        Column("What changed", lambda c: Cell(_what_changed(c), note=c.source or "")),
    ]
    rows = sorted(largest, key=lambda change: -change.change_ms)
    passed = all(point.verdict == "pass" for point in comparison.points)
    note = ""
    if at := comparison.explained:
        batch = f"batch {at.batch_size}" if at.batch_size else "no batching"
        note = f"Profiled on {', '.join(filter(None, [at.program, at.sample_label, batch]))}."
    elif passed:  # A report from before layers had intervals.
        note = "The comparison passed, so these changes are mostly noise."
    folded = passed or (kind == "Operator" and bool(comparison.layers))
    title = f"{kind}s that moved"
    return Section(title, columns, rows, note, max_rows=5, folded=folded, tab="comparison")


def _what_changed(change: Change) -> str:
    notes: list[str] = [] if change.status == "changed" else [change.status]
    if change.change_flops:
        notes.append(f"{'+' * (change.change_flops > 0)}{units.flops(change.change_flops)}")
    renamed = [] if change.baseline_path is None else [f"was `{change.baseline_path}`"]
    return "; ".join([*notes, *change.notes, *renamed])
