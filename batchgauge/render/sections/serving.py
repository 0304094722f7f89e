"""The serving plan: its settings, and latency against rate."""

from batchgauge.audit import Audit
from batchgauge.render import units
from batchgauge.render.layout import Cell, Column, Section
from batchgauge.report import Report
from batchgauge.serving import TRITON_REPOSITORY, CurvePoint, ServingPlan


def plan(report: Report, audit: Audit | None) -> Section | None:
    if (serving := report.serving) is None:
        return None
    notes = [serving.simulated_only, *serving.notes]
    if any(file.name == TRITON_REPOSITORY for file in report.files):
        notes.append(f"The download {TRITON_REPOSITORY} holds the model with these settings.")
    columns: list[Column[ServingPlan]] = [
        Column("Runner", lambda p: Cell(p.runner, note=f"with {p.fix}" if p.fix else "")),
        Column("Largest batch", lambda p: str(p.max_batch_size or "no batching"), "number"),
        Column("Longest wait", lambda p: units.ms(p.max_queue_delay_ms), "number"),
        Column("Instances", lambda p: str(p.instances), "number"),
        Column("Threads each", lambda p: units.count(p.threads), "number"),
    ]
    return Section(
        "Serving plan", columns, [serving.plan], note=" ".join(filter(None, notes)), tab="serving"
    )


def curve(report: Report, audit: Audit | None) -> Section | None:
    if report.serving is None:
        return None
    columns: list[Column[CurvePoint]] = [
        Column("Requests/s", lambda p: units.number(p.request_rate), "number"),
        Column("p50", lambda p: units.ms(p.p50_latency_ms), "number"),
        Column("p99", lambda p: units.ms(p.p99_latency_ms), "number"),
        Column(
            "95% interval",
            lambda p: units.interval(p.p99_low_ms, p.p99_high_ms, units.ms),
            "number",
        ),
        Column("Source", lambda p: p.source),
        Column("Requests", lambda p: units.count(p.requests), "number"),
    ]
    return Section("Latency against rate", columns, report.serving.curve, tab="serving")
