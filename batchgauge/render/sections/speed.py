"""What was measured: each runner's outcome, and every point."""

from collections.abc import Callable, Sequence

from batchgauge.audit import Audit
from batchgauge.comparison import PointKey
from batchgauge.render import units
from batchgauge.render.answer import slowest_sample
from batchgauge.render.layout import Cell, Column, Section
from batchgauge.report import Point, Report, RunnerOutcome, RunnerSummary
from batchgauge.text import one_line


def runners(report: Report, audit: Audit | None) -> Section:
    summaries = {(summary.model, summary.runner): summary for summary in report.summary}

    def of(outcome: RunnerOutcome) -> RunnerSummary:
        unmeasured = RunnerSummary(model=outcome.model, runner=outcome.runner, batches=[])
        return summaries.get((outcome.model, outcome.runner), unmeasured)

    def best(outcome: RunnerOutcome) -> Cell:
        rate = units.rate(of(outcome).best_throughput, of(outcome).best_batch_size)
        return Cell(rate, note=slowest_sample(report, of(outcome)) or "")

    def stopped(outcome: RunnerOutcome) -> Cell:
        reason = one_line(outcome.reason or of(outcome).stop_reason or "", 600)
        if outcome.status == "OK":
            return Cell(reason, "soft")
        return Cell(outcome.status, "badge", note=reason)

    columns: list[Column[RunnerOutcome]] = [
        Column("Runner", _runner),
        Column("Best throughput", best, "number"),
        Column("At batch", lambda r: units.count(of(r).best_batch_size), "number"),
        Column("Within budget", lambda r: units.count(of(r).largest_batch_within_budget), "number"),
        Column("Conversion", lambda r: units.ms(r.conversion_time_ms), "number"),
        Column("Output error", lambda r: units.error(r.output_error), "number"),
        Column("Why the sweep stopped", stopped),
    ]
    folded = [outcome.status for outcome in report.runners] == ["OK"]
    return Section("Runners", columns, report.runners, folded=folded)


def _runner(outcome: RunnerOutcome) -> Cell:
    facts = {
        "Load": units.ms(outcome.load_time_ms),
        "Peak memory": units.size(outcome.peak_memory_bytes),
        "Error at a second shape": units.error(outcome.second_shape_error),
        "Graphs": units.count(outcome.graph_count),
        "Graph breaks": units.count(outcome.graph_break_count),
    }
    details = [f"{name}: {value}" for name, value in facts.items() if value != units.UNKNOWN]
    return Cell(outcome.runner, note=one_line(outcome.model, 60), details=details)


def points(report: Report, audit: Audit | None) -> Section:
    top = max((point.throughput or 0 for point in report.points), default=0)

    def throughput(point: Point) -> Cell:
        bar = point.throughput / top if point.throughput else None
        return Cell(units.rate(point.throughput, point.batch_size), bar=bar)

    def clock(point: Point) -> str | None:
        return f"{units.count(point.avg_gpu_clock)} MHz" if point.avg_gpu_clock else None

    columns: list[Column[Point]] = [
        Column("Point", point_namer(report.points)),
        Column("Mean", lambda p: units.ms(p.avg_latency), "number"),
        Column("p50", lambda p: units.ms(p.p50_latency), "number"),
        Column("p99", lambda p: units.ms(p.p99_latency), "number"),
        Column("GPU time", lambda p: units.ms(p.device_time_ms), "number"),
        Column("Throughput", throughput, "number"),
        Column("Peak memory", lambda p: units.size(p.peak_memory_bytes), "number"),
        Column("Energy a call", lambda p: units.energy(p.energy_joules), "number", True),
        Column("GPU clock", clock, "number", True),
        Column("Output error", lambda p: units.error(p.output_error), "number", True),
        Column("Calls", lambda p: units.count(p.request_count), "number", True),
        Column("Notes", _notes),
    ]
    folded = report.comparison is not None or len(report.points) > 12
    return Section("Latency and throughput", columns, report.points, folded=folded, tab="points")


def _notes(point: Point) -> Cell:
    states = [point.status] * (point.status != "ok") + ["saturated"] * point.saturated
    notes = [*states[1:], point.reason or ""]
    if point.throttling:
        notes.append(f"throttled: {', '.join(point.throttling)}")
    return Cell("".join(states[:1]), "badge", note="; ".join(filter(None, notes)))


def point_namer(points: Sequence[PointKey]) -> Callable[[PointKey], str]:
    """Names a point by only what tells it from the others."""
    models = len({(p.model, p.runner) for p in points}) > len({p.runner for p in points})
    runners = len({p.runner for p in points}) > 1
    samples = len({p.sample for p in points}) > 1

    def name(point: PointKey) -> str:
        parts = [
            one_line(point.model, 60) if models else "",
            one_line(point.runner, 40) if runners else "",
            one_line(point.sample_label, 60) if samples else "",
            "no batching" if point.batch_size is None else f"batch {point.batch_size}",
        ]
        return ", ".join(filter(None, parts))

    return name
