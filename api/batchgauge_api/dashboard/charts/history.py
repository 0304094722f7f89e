"""The chart of one point of one model across its jobs."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from batchgauge.render import units
from batchgauge.text import one_line
from batchgauge_api.dashboard.charts.model import Axis, Chart, ChartSeries, colour, time_unit
from batchgauge_store.results.history import HistoryRow


@dataclass(frozen=True)
class Measure:
    title: str
    unit: str
    read: Callable[[HistoryRow], float | None]
    write: Callable[[float | None], str]


MEASURES = {
    "p50": Measure("Median latency", "ms", lambda row: row.p50_latency_ms, units.ms),
    "p99": Measure("p99 latency", "ms", lambda row: row.p99_latency_ms, units.ms),
    "throughput": Measure("Throughput", "samples/s", lambda row: row.throughput, units.number),
    "memory": Measure("Peak memory", "MiB", lambda row: row.peak_memory_bytes, units.size),
}


@dataclass(frozen=True)
class Line:
    """The jobs of one series, newest first: the same device, settings and inputs."""

    name: str
    colour: str
    rows: Sequence[HistoryRow]


def lines_of(series: Sequence[Sequence[HistoryRow]]) -> list[Line]:
    return [
        Line(f"{one_line(rows[0].device, 50)} · {rows[0].series[:6]}", colour(index), rows)
        for index, rows in enumerate(rows for rows in series if rows)
    ]


def history_chart(lines: Sequence[Line], measure: Measure) -> Chart | None:
    rows = [row for line in lines for row in line.rows if measure.read(row) is not None]
    if not rows:
        return None
    unit, factor = _unit(measure, rows)
    values = [(measure.read(row) or 0) * factor for row in rows]
    # A line through every pull request's job would show changes that were never merged.
    branches = Counter(row.branch for row in rows)
    trunk = next((b for b in ("main", "master") if b in branches), branches.most_common(1)[0][0])
    series = [
        _series(line, group, measure, factor, on_trunk=on_trunk)
        for line in lines
        for on_trunk in (False, True)
        if (
            group := [
                row
                for row in sorted(line.rows, key=lambda row: (_place(row), row.time))
                if (row.branch == trunk) == on_trunk and measure.read(row) is not None
            ]
        )
    ]
    joined = f"Lines join the jobs {f'on {one_line(trunk, 60)}' if trunk else 'with no branch'}"
    return Chart(
        title=measure.title,
        note="Click a point to open its job; drag to zoom, and double-click to zoom out."
        + (f" {joined}; rings are the others." if len(branches) > 1 else "")
        + (" A hollow point is a change of versions." if any(row.mark for row in rows) else ""),
        x=Axis(title="When the commit was first submitted (UTC)", scale="date"),
        # An axis from zero would hide a 5% step, and a tight one would magnify noise.
        y=Axis(title=f"{measure.title} ({unit})", span=(0.8 * min(values), 1.1 * max(values))),
        series=series,
        height_px=360,
    )


def _unit(measure: Measure, rows: Sequence[HistoryRow]) -> tuple[str, float]:
    if measure.unit == "ms":
        return time_unit(max(measure.read(row) or 0 for row in rows))
    if measure.unit == "MiB":
        return "MiB", 2**-20
    return "calls/s" if rows[0].batch_size is None else measure.unit, 1


def _series(
    line: Line, rows: Sequence[HistoryRow], measure: Measure, factor: float, *, on_trunk: bool
) -> ChartSeries:
    values = [measure.read(row) or 0 for row in rows]
    return ChartSeries(
        name=line.name,
        colour=line.colour,
        mark="line" if on_trunk else "rings",
        x=[_place(row).replace(tzinfo=None).isoformat(timespec="milliseconds") for row in rows],
        y=[value * factor for value in values],
        hover=[
            f"{measure.write(value)}\n{_origin(row)}"
            for row, value in zip(rows, values, strict=True)
        ],
        hollow=[bool(row.mark) for row in rows],
        jobs=[row.job_id for row in rows],
    )


def _place(row: HistoryRow) -> datetime:
    """A rerun of an old commit is drawn at that commit."""
    return row.commit_time or row.time


def _origin(row: HistoryRow) -> str:
    origin = one_line(f"{(row.commit or row.job_id)[:15]} {row.branch or ''}", 60)
    origin += f"\n{one_line(row.mark, 80)}" if row.mark else ""
    return f"{origin}\ngate: {row.verdict}" if row.verdict else origin
