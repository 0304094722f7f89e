"""What to change: measured fixes, the audit's findings, and warnings."""

from batchgauge.audit import Audit, Finding
from batchgauge.comparison import Fix
from batchgauge.render import units
from batchgauge.render.answer import best_fix
from batchgauge.render.layout import Cell, Column, Section
from batchgauge.report import Notice, Report
from batchgauge.text import one_line


def fixes(report: Report, audit: Audit | None) -> Section:
    top = max((fix.speedup or 0 for fix in report.fixes), default=0)

    def name(fix: Fix) -> Cell:
        return Cell(fix.name, "code", note=_makeup(fix), caption=fix.title, snippet=fix.code)

    def speedup(fix: Fix) -> Cell:
        tone = "recommended" if fix.recommended else "muted"
        return Cell(units.speedup(fix.speedup), tone=tone, bar=fix.speedup and fix.speedup / top)

    def interval(fix: Fix) -> str:
        return units.interval(fix.speedup_low, fix.speedup_high, units.speedup)

    tried = [fix for fix in report.fixes if fix.status != "skipped"]
    has_quality = any(fix.quality for fix in tried)
    columns: list[Column[Fix]] = [
        Column("Fix", name),
        Column("Speed-up", speedup, "number"),
        Column("95% interval", interval, "number"),
        Column(
            "Output error",
            lambda fix: units.error(fix.output_error),
            "number",
            dashboard_only=has_quality,
        ),
        Column("Quality", _quality, "number"),
        Column("Size", lambda fix: units.size(fix.size_bytes), "number"),
        Column(
            "Peak memory",
            lambda fix: units.size(fix.peak_memory_bytes),
            "number",
            dashboard_only=True,
        ),
        Column("Outcome", _outcome),
    ]
    rows = sorted(tried, key=lambda f: (not f.best, not f.recommended, -(f.speedup or 0)))
    best = best_fix(report)
    note = "Recommended means that the whole interval is a gain, and the quality holds."
    note += (
        " The best were measured again after they were chosen." if best and best.confirmed else ""
    )
    note += " The code applies the best one." if best and best.code else ""
    return Section("Measured fixes", columns, rows, note, best.code if best else "", tab="fixes")


def skipped_fixes(report: Report, audit: Audit | None) -> Section:
    by_reason: dict[str | None, list[str]] = {}
    for fix in report.fixes:
        if fix.status == "skipped":
            by_reason.setdefault(fix.reason, []).append(fix.name)
    columns: list[Column[str | None]] = [
        Column("Fix", lambda reason: Cell(", ".join(by_reason[reason]), "code")),
        Column("Why", lambda reason: reason),
    ]
    return Section("Fixes that were not tried", columns, list(by_reason), folded=True, tab="fixes")


def _makeup(fix: Fix) -> str:
    others = [name for name in fix.includes if not fix.name.startswith(name)]
    parts = [
        f"with {', '.join(others)}" if others else "",
        f"in float: {', '.join(fix.float_layers)}" if fix.float_layers else "",
    ]
    return "; ".join(filter(None, parts))


def _quality(fix: Fix) -> str:
    quality = fix.quality
    return (
        f"{quality.score:.4f} {quality.metric}"
        if quality and quality.score is not None
        else units.error(None)
    )


def _outcome(fix: Fix) -> Cell:
    if fix.recommended:
        label = "best" if fix.best else "best lossless" if fix.best_lossless else "recommended"
        return Cell(label, "badge", "recommended", fix.reason or "")
    return Cell("" if fix.status == "measured" else fix.status, "badge", note=fix.reason or "")


def _where(finding: Finding) -> Cell:
    others = max(finding.count, len(finding.layers)) - len(finding.layers[:2])
    layers = [layer or "(root)" for layer in finding.layers]
    facts = [
        f"{units.share(finding.share)} of the time" if finding.share else "",
        ", ".join(layers[:2]) + (f" and {others:,} more" if layers and others else ""),
        finding.source or "",
    ]
    line = " \N{MIDDLE DOT} ".join(filter(None, facts))
    return Cell(line, "soft", details=layers[:100] if len(layers) > 2 else ())


_FINDING: list[Column[Finding]] = [
    Column("Severity", lambda finding: Cell(finding.severity, "badge")),
    Column("Rule", lambda finding: Cell(finding.rule, "strong")),
    Column("Where", _where),
    Column("", lambda finding: finding.message, "paragraph"),
    Column("Fix", lambda finding: finding.fix, "paragraph"),
]


def findings(report: Report, audit: Audit | None) -> Section | None:
    note = "" if report.fixes else "To measure what these fixes gain, set `try_fixes: true`."
    return Section("Findings", _FINDING, audit.findings, note, folded=True) if audit else None


def new_findings(report: Report, audit: Audit | None) -> Section | None:
    c = report.comparison
    return Section("New findings", _FINDING, c.findings_added, tab="comparison") if c else None


def resolved_findings(report: Report, audit: Audit | None) -> Section | None:
    c = report.comparison
    return (
        Section("Resolved findings", _FINDING, c.findings_removed, tab="comparison") if c else None
    )


def warnings(report: Report, audit: Audit | None) -> Section:
    columns: list[Column[Notice]] = [
        Column("Code", lambda notice: Cell(one_line(notice.code, 40), "code", "warning")),
        Column("", lambda notice: notice.message, "paragraph"),
    ]
    return Section("Warnings", columns, report.warnings, folded=True)
