"""The chart of a comparison: each point's change, with its interval, against the threshold."""

from batchgauge.comparison import ComparedPoint, Comparison
from batchgauge.render import units
from batchgauge.render.answer import failures_first
from batchgauge.render.sections.speed import point_namer
from batchgauge.text import one_line
from batchgauge_api.dashboard.charts.model import Axis, Chart, ChartSeries, Rule, padded

_MOST_ROWS = 30
_COLOURS = {"fail": "bad", "inconclusive": "warn", "pass": "good"}


def comparison_chart(comparison: Comparison) -> Chart | None:
    known = [point for point in comparison.points if point.change_percent is not None]
    if not known:
        return None
    kept = {id(point) for point in failures_first(known)[:_MOST_ROWS]}
    rows = {-row: point for row, point in enumerate(p for p in known if id(p) in kept)}
    name = point_namer(known)
    limit = comparison.max_slowdown_percent
    ends = [0, limit, *(end for point in rows.values() for end in _ends(point))]
    return Chart(
        title="Change in median latency",
        note=f"A point fails when its whole {comparison.confidence:.0%} interval is right of the "
        "limit, and passes when it is wholly left of it."
        + (f" These are {len(rows)} of {len(known):,} points." if len(rows) < len(known) else ""),
        x=Axis(title="Slower by (%)", span=padded(ends)),
        y=Axis(
            title="",
            ticks=[(row, name(point).replace(", ", "\n", 1)) for row, point in rows.items()],
            span=(0.4 - len(rows), 0.6),
        ),
        series=[
            _series(verdict, group)
            for verdict in _COLOURS
            if (group := {row: point for row, point in rows.items() if point.verdict == verdict})
        ],
        rules=[Rule(x=limit, label=f"limit {limit:g}%")],
        height_px=100 + 36 * len(rows),
    )


def _series(verdict: str, rows: dict[int, ComparedPoint]) -> ChartSeries:
    points = rows.values()
    return ChartSeries(
        name=verdict,
        colour=_COLOURS[verdict],
        mark="interval",
        x=[point.change_percent for point in points],
        y=list(rows),
        low=[_ends(point)[0] for point in points],
        high=[_ends(point)[1] for point in points],
        hover=[
            f"{one_line(point.place, 80)}\n{units.change(point.change_percent)} "
            f"({units.with_confidence(units.interval(point.low_percent, point.high_percent))})"
            for point in points
        ],
    )


def _ends(point: ComparedPoint) -> tuple[float, float]:
    if point.low_percent is None or point.high_percent is None:
        return point.change_percent or 0, point.change_percent or 0
    return point.low_percent, point.high_percent
