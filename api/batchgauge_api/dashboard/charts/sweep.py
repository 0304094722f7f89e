"""The charts of a job's sweep: latency, throughput, spread and memory against batch size."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import log2

from batchgauge.render import units
from batchgauge.report import Point, Report
from batchgauge.text import one_line
from batchgauge_api.dashboard.charts.model import (
    COLOURS,
    Axis,
    Chart,
    ChartSeries,
    colour,
    time_unit,
)

_MIB = 2**20
_MOST_TICKS = 12

_Line = dict[int, list[Point]]
"""One line's points by batch size: a single sample's, or every sample's of a runner."""


def sweep_charts(report: Report) -> list[Chart]:
    points = [point for point in report.points if point.measured]
    if not points:
        return []
    lines = _lines(points)
    charts = [_latency(lines, points), _throughput(lines, points), _spread(lines, points)]
    if any(point.peak_memory_bytes is not None for point in points):
        charts.append(_memory(lines, points))
    return charts


def charts_of_jobs(jobs: Mapping[str, Sequence[Point]]) -> list[Chart]:
    """Latency and throughput, with a line for each job's measured points."""
    lines: dict[str, _Line] = defaultdict(lambda: defaultdict(list))
    for name, own in jobs.items():
        for point in sorted(own, key=lambda point: point.batch_size or 1):
            lines[name][point.batch_size or 1].append(point)
    points = [point for own in jobs.values() for point in own]
    return [_latency(lines, points), _throughput(lines, points)] if points else []


def _lines(points: Sequence[Point]) -> dict[str, _Line]:
    """A line for each runner and sample, or for each runner if there are too few colours."""
    runs = {(point.model, point.runner) for point in points}
    with_model = len(runs) > len({runner for _, runner in runs})
    sweeps = len({(point.model, point.runner, point.sample) for point in points})
    with_sample = len(runs) < sweeps <= COLOURS
    lines: dict[str, _Line] = defaultdict(lambda: defaultdict(list))
    for point in sorted(points, key=lambda point: point.batch_size or 1):
        name = f"{point.model} on {point.runner}" if with_model else point.runner
        name += f", {point.sample_label}" if with_sample else ""
        lines[name][point.batch_size or 1].append(point)
    return lines


def _latency(lines: dict[str, _Line], points: Sequence[Point]) -> Chart:
    latencies = [point.avg_latency or 0 for point in points]
    unit, factor = time_unit(max(latencies))
    wide = 0 < 30 * min(latencies) < max(latencies)
    return Chart(
        title="Latency",
        note=f"The mean time of one call.{_key(lines, points)}",
        x=_batch_axis(points),
        y=Axis(
            title=f"Latency ({unit}{', log scale' if wide else ''})",
            scale="log" if wide else "linear",
            from_zero=not wide,
        ),
        series=_series(lines, lambda point: point.avg_latency, units.ms, factor),
    )


def _throughput(lines: dict[str, _Line], points: Sequence[Point]) -> Chart:
    size = points[0].batch_size
    return Chart(
        title="Throughput",
        note=f"Once it flattens, larger batches only add latency.{_key(lines, points)}",
        x=_batch_axis(points),
        y=Axis(title=f"Throughput ({'calls' if size is None else 'samples'}/s)", from_zero=True),
        series=_series(
            lines, lambda point: point.throughput, lambda v: units.rate(v, size), line_at=min
        ),
    )


def _memory(lines: dict[str, _Line], points: Sequence[Point]) -> Chart:
    return Chart(
        title="Peak memory",
        note="The most that was in use at each batch size.",
        x=_batch_axis(points),
        y=Axis(title="Peak memory (MiB)", from_zero=True),
        series=_series(lines, lambda point: point.peak_memory_bytes, units.size, 1 / _MIB),
    )


def _series(
    lines: dict[str, _Line],
    read: Callable[[Point], float | None],
    write: Callable[[float], str],
    factor: float = 1,
    line_at: Callable[[list[float]], float] = max,
) -> list[ChartSeries]:
    series = []
    for index, (name, line) in enumerate(lines.items()):
        readings = {
            size: values
            for size, group in line.items()
            if (values := [value for value in map(read, group) if value is not None])
        }
        banded = any(len(values) > 1 for values in readings.values())
        series.append(
            ChartSeries(
                name=name,
                colour=colour(index),
                x=[log2(size) for size in readings],
                y=[line_at(values) * factor for values in readings.values()],
                low=[min(values) * factor for values in readings.values()] if banded else None,
                high=[max(values) * factor for values in readings.values()] if banded else None,
                hollow=[_unstable(line[size]) for size in readings],
                hover=[
                    f"{_place(name, line[size][0])}\n{_reading(values, write)}{_caveat(line[size])}"
                    for size, values in readings.items()
                ],
            )
        )
    return series


def _spread(lines: dict[str, _Line], points: Sequence[Point]) -> Chart:
    sizes = sorted({point.batch_size or 1 for point in points})
    slots = {size: slot for slot, size in enumerate(sizes)}
    series = []
    for index, (name, line) in enumerate(lines.items()):
        widest = [max(group, key=lambda p: _excess(p, p.p99_latency)) for group in line.values()]
        series.append(
            ChartSeries(
                name=name,
                colour=colour(index),
                mark="range",
                x=[slots[size] for size in line],
                y=[_excess(point, point.p90_latency) for point in widest],
                low=[_excess(point, point.min_latency_ms) for point in widest],
                high=[_excess(point, point.p99_latency) for point in widest],
                hover=[f"{_place(name, point)}\n{_percentiles(point)}" for point in widest],
            )
        )
    return Chart(
        title="Spread of latencies",
        note="Bars reach from the median to p90, whiskers from the fastest call to p99."
        + (" Each shows its widest sample." if _banded(lines) else ""),
        x=_batch_axis(points, slots.__getitem__),
        y=Axis(title="Distance from the median (%)"),
        series=series,
    )


def _excess(point: Point, latency: float | None) -> float:
    return 100 * (latency / point.p50_latency - 1) if latency and point.p50_latency else 0


def _batch_axis(points: Sequence[Point], position: Callable[[int], float] = log2) -> Axis:
    sizes = sorted({point.batch_size or 1 for point in points})
    first, last = position(sizes[0]), position(sizes[-1])
    ticks: list[tuple[float, str]] = []
    for size in sizes:
        if not ticks or position(size) - ticks[-1][0] >= (last - first) / _MOST_TICKS:
            ticks.append((position(size), f"{size:,}"))
    if all(point.batch_size is None for point in points):
        ticks = [(first, "no batching")]
    margin = 0.25 if position is log2 and first < last else 0.5
    return Axis(title="Batch size (samples)", ticks=ticks, span=(first - margin, last + margin))


def _key(lines: dict[str, _Line], points: Sequence[Point]) -> str:
    band = (
        " The band spans the samples, and the line is the worst of them." if _banded(lines) else ""
    )
    return band + (" Hollow points are unstable." if _unstable(points) else "")


def _banded(lines: dict[str, _Line]) -> bool:
    return any(len(group) > 1 for line in lines.values() for group in line.values())


def _unstable(points: Sequence[Point]) -> bool:
    return any(point.status == "unstable" for point in points)


def _place(name: str, point: Point) -> str:
    return one_line(name, 60) + (f", batch {point.batch_size:,}" if point.batch_size else "")


def _reading(values: Sequence[float], write: Callable[[float], str]) -> str:
    if len(values) == 1:
        return write(values[0])
    extremes = f"{write(min(values))} to {write(max(values))}"
    return f"{extremes} over {len(values):,} samples"


def _caveat(group: Sequence[Point]) -> str:
    if _unstable(group):
        return ", unstable"
    return ", saturated" if all(point.saturated for point in group) else ""


def _percentiles(point: Point) -> str:
    latencies = {
        "fastest": point.min_latency_ms,
        "p50": point.p50_latency,
        "p90": point.p90_latency,
        "p99": point.p99_latency,
        "slowest": point.max_latency_ms,
    }
    return "\n".join(f"{name}: {units.ms(value)}" for name, value in latencies.items())
