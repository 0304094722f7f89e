"""The chart of one point of one model across its jobs, with a mark on each job that stands out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from batchgauge.render import units
from batchgauge.text import one_line
from batchgauge_api.dashboard.charts.model import (
    Axis,
    Chart,
    ChartSeries,
    Symbol,
    colour,
    padded,
    time_unit,
)
from batchgauge_store.results.changes import HistoryChange
from batchgauge_store.results.history import TRUNKS, HistoryRow


@dataclass(frozen=True)
class Measure:
    title: str
    unit: str
    read: Callable[[HistoryRow], float | None]
    write: Callable[[float | None], str]


INDEX = "index"
MEASURES = {
    INDEX: Measure("Paired index", "%", lambda row: row.index_percent, units.change),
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


@dataclass
class Event:
    """What stands out about one job."""

    job_id: str
    commit: str | None
    branch: str | None
    time: datetime
    changes: list[HistoryChange] = field(default_factory=list)
    failed_gate: bool = False
    upgrade: str | None = None

    @property
    def is_setback(self) -> bool:
        return self.failed_gate or any(change.change_percent > 0 for change in self.changes)

    def has(self, kind: str) -> bool:
        return any(change.kind == kind for change in self.changes)


# Their sizes differ, so that several can be told apart on one job.
_MARKS: list[tuple[str, str, Symbol, Callable[[Event], object]]] = [
    ("upgrade", "soft", "square", lambda event: event.upgrade),
    ("drift", "series-6", "diamond", lambda event: event.has("drift")),
    ("step", "warn", "triangle", lambda event: event.has("step")),
    ("failed gate", "bad", "cross", lambda event: event.failed_gate),
]


def lines_of(series: Sequence[Sequence[HistoryRow]]) -> list[Line]:
    return [
        Line(f"{one_line(rows[0].device, 50)} · {rows[0].series[:6]}", colour(index), rows)
        for index, rows in enumerate(rows for rows in series if rows)
    ]


def events_of(rows: Sequence[HistoryRow], changes: Sequence[HistoryChange]) -> list[Event]:
    """The newest commit first. Steps and drifts are those of any of the model's points."""
    events: dict[str, Event] = {}
    for row in rows:
        if row.verdict == "fail" or row.mark:
            events[row.job_id] = Event(
                row.job_id, row.commit, row.branch, _place(row), [], row.verdict == "fail", row.mark
            )
    for change in changes:
        new = Event(change.job_id, change.commit, change.branch, change.commit_time)
        events.setdefault(change.job_id, new).changes.append(change)
    return sorted(events.values(), key=lambda event: event.time, reverse=True)


def history_chart(lines: Sequence[Line], measure: Measure, events: Sequence[Event]) -> Chart | None:
    is_index = measure is MEASURES[INDEX]
    drawn = [_drawable(line.rows, measure) for line in lines]
    rows = [row for line in drawn for row in line]
    if not rows:
        return None
    unit, factor = _unit(measure, rows)
    # A line through every pull request's job would show changes that were never merged.
    branches = Counter(row.branch for row in rows)
    trunk = next((b for b in TRUNKS if b in branches), branches.most_common(1)[0][0])
    series = []
    for line, own in zip(lines, drawn, strict=True):
        for on_trunk in (False, True):
            if group := [row for row in own if (row.branch == trunk) == on_trunk]:
                series.append(_series(line.name, line.colour, group, measure, factor))
                series[-1].mark = "line" if on_trunk else "rings"
                if is_index:
                    series[-1].low = [row.index_low_percent or 0 for row in group]
                    series[-1].high = [row.index_high_percent or 0 for row in group]
    values = [v or 0 for s in series for v in (*s.y, *(s.low or ()), *(s.high or ()))]
    joined = f"Lines join the jobs {f'on {one_line(trunk, 60)}' if trunk else 'with no branch'}"
    meaning = (
        "Each job's change from its baseline, added up, with the 95% interval. Up is slower."
        if is_index
        else "Each job ran on its own, so small steps may be noise."
    )
    return Chart(
        title=measure.title,
        note=f"{meaning}{f' {joined}; rings are the others.' if len(branches) > 1 else ''}"
        " A point opens its job.",
        x=Axis(title="First submitted (UTC)", scale="date"),
        # An axis from zero would hide a 5% step, and a tight one would magnify noise.
        y=Axis(
            title=f"{'Change in latency' if is_index else measure.title} ({unit})",
            span=padded([-2, 2, *values]) if is_index else (0.8 * min(values), 1.1 * max(values)),
        ),
        series=[*series, *_marks(rows, {e.job_id: e for e in events}, measure, factor)],
        height_px=360,
    )


def _drawable(rows: Sequence[HistoryRow], measure: Measure) -> list[HistoryRow]:
    """Oldest commit first. The index also has the commits that its chains start from, at 0."""
    known = [row for row in rows if measure.read(row) is not None]
    if measure is MEASURES[INDEX]:
        starts = {row.baseline_commit for row in known} - {row.commit for row in known} - {None}
        known += {row.commit: row for row in rows if row.commit in starts}.values()
    return sorted(known, key=lambda row: (_place(row), row.time))


def _marks(
    rows: Sequence[HistoryRow], events: Mapping[str, Event], measure: Measure, factor: float
) -> Iterator[ChartSeries]:
    marked = defaultdict(list)
    for row in rows:
        for name, _, _, applies in _MARKS if row.job_id in events else ():
            if applies(events[row.job_id]):
                marked[name].append(row)
    for name, ink, symbol, _ in _MARKS:
        if marked[name]:
            series = _series(name, ink, marked[name], measure, factor)
            yield series.model_copy(update={"mark": "symbols", "symbol": symbol})


def _unit(measure: Measure, rows: Sequence[HistoryRow]) -> tuple[str, float]:
    if measure.unit == "ms":
        return time_unit(max(measure.read(row) or 0 for row in rows))
    if measure.unit == "samples/s" and rows[0].batch_size is None:
        return "calls/s", 1
    return measure.unit, 2**-20 if measure.unit == "MiB" else 1


def _series(
    name: str, ink: str, rows: Sequence[HistoryRow], measure: Measure, factor: float
) -> ChartSeries:
    return ChartSeries(
        name=name,
        colour=ink,
        x=[_place(row).replace(tzinfo=None).isoformat(timespec="milliseconds") for row in rows],
        y=[(measure.read(row) or 0) * factor for row in rows],
        hover=[_hover(row, measure) for row in rows],
        jobs=[row.job_id for row in rows],
    )


def _place(row: HistoryRow) -> datetime:
    """A rerun of an old commit is drawn at that commit."""
    return row.commit_time or row.time


def _hover(row: HistoryRow, measure: Measure) -> str:
    figure = measure.write(measure.read(row) or 0)
    if measure is MEASURES[INDEX] and row.index_percent is not None:
        figure += f" ({units.interval(row.index_low_percent, row.index_high_percent)})"
    lines = [
        figure,
        one_line(f"{(row.commit or '')[:10] or row.job_id} {row.branch or ''}", 60),
        row.mark and one_line(row.mark, 80),
        row.verdict and f"gate: {row.verdict}",
    ]
    return "\n".join(filter(None, lines))
