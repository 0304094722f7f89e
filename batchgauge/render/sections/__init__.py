"""The parts of a report, in order. A new part is one function, and one row in `SECTIONS`."""

from collections.abc import Callable

from batchgauge.audit import Audit
from batchgauge.render.layout import Section
from batchgauge.render.sections import advice, comparison, layers, serving, speed
from batchgauge.report import Report

SECTIONS: dict[str, Callable[[Report, Audit | None], Section | None]] = {
    "checks": comparison.checks,
    "compared_points": comparison.points,
    "rows_checked": comparison.rows_checked,
    "moved_layers": comparison.moved_layers,
    "moved_operators": comparison.moved_operators,
    "new_findings": advice.new_findings,
    "resolved_findings": advice.resolved_findings,
    "serving_plan": serving.plan,
    "serving_curve": serving.curve,
    "runners": speed.runners,
    "points": speed.points,
    "fixes": advice.fixes,
    "skipped_fixes": advice.skipped_fixes,
    "layers": layers.slowest,
    "findings": advice.findings,
    "warnings": advice.warnings,
}


def sections(report: Report, audit: Audit | None, tab: str | None = None) -> dict[str, Section]:
    """The sections that have rows: all of them, or those of one tab of the dashboard."""
    built = {name: build(report, audit) for name, build in SECTIONS.items()}
    return {name: s for name, s in built.items() if s and s.rows and tab in (None, s.tab)}
