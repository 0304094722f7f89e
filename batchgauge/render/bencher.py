"""A report in Bencher Metric Format."""

import json

from batchgauge.audit import Audit
from batchgauge.job import Job
from batchgauge.report import Point, Report
from batchgauge.text import one_line

_NS_IN_MS = 1e6
# Bencher takes names of 1,024 bytes, and a character takes up to four.
_PART_LIMIT = 64


def bencher_report(job: Job, report: Report, audit: Audit | None, url: str | None = None) -> str:
    """One benchmark for each measured point, named alike in every job of the same model."""
    benchmarks = {_name(job, point): _measures(point) for point in report.points if point.measured}
    return json.dumps(benchmarks, indent=2) + "\n"


def _name(job: Job, point: Point) -> str:
    parts = [one_line(part, _PART_LIMIT) for part in (job.name, point.model, point.runner)]
    batch = [] if point.batch_size is None else [f"batch={point.batch_size}"]
    return "/".join([*parts, f"sample={point.sample}", *batch])


def _measures(point: Point) -> dict[str, dict[str, float]]:
    """`latency` and `throughput` are Bencher's own measures, in ns and operations a second."""
    mean, deviation = (point.avg_latency or 0) * _NS_IN_MS, (point.std_latency or 0) * _NS_IN_MS
    others = {
        "throughput": point.throughput,
        "p99-latency-ns": point.p99_latency and point.p99_latency * _NS_IN_MS,
        "peak-memory-bytes": point.peak_memory_bytes,
        "energy-joules": point.energy_joules,
    }
    return {
        "latency": {
            "value": mean,
            "lower_value": max(0.0, mean - deviation),
            "upper_value": mean + deviation,
        },
        **{name: {"value": value} for name, value in others.items() if value is not None},
    }
