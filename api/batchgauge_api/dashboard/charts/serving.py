"""The chart of a serving plan: latency against the rate of requests, with the limit."""

from collections.abc import Sequence

from batchgauge.render import units
from batchgauge.serving import CurvePoint, Serving
from batchgauge_api.dashboard.charts.model import Axis, Chart, ChartSeries, Rule


def serving_chart(serving: Serving) -> Chart | None:
    curve = sorted(serving.curve, key=lambda point: point.request_rate)
    if not curve:
        return None
    simulated = [point for point in curve if point.source == "simulated"]
    measured = [point for point in curve if point.source == "measured"]
    runs = _series("p99, measured", "series-2", measured, [p.p99_latency_ms for p in measured])
    runs.mark = "whiskers"
    runs.low = [point.p99_low_ms or point.p99_latency_ms for point in measured]
    runs.high = [point.p99_high_ms or point.p99_latency_ms for point in measured]
    series = [
        _series("p99, simulated", "series-0", simulated, [p.p99_latency_ms for p in simulated]),
        _series("p50, simulated", "series-1", simulated, [p.p50_latency_ms for p in simulated]),
        runs,
    ]
    limit, rate = serving.max_p99_latency_ms, serving.max_request_rate
    rules = [Rule(y=limit, label=f"limit {limit:,g} ms")]
    if rate:
        rules.append(Rule(x=rate, label=f"the plan: {rate:,.10g}/s", colour="good"))
    # Near capacity the p99 soars, and would flatten all that lies under the limit.
    top = max(
        1.6 * max(limit, curve[0].p99_latency_ms), *(1.1 * p.p99_latency_ms for p in measured), 0
    )
    return Chart(
        title="Latency against load",
        note="One replica with the plan's settings, under requests that arrive at random."
        + " Whiskers are 95% intervals." * bool(measured),
        x=Axis(title="Rate (requests/s)", span=(0, 1.15 * max(rate, curve[-1].request_rate))),
        y=Axis(title="Latency (ms)", span=(0, top)),
        series=[each for each in series if each.x],
        rules=rules,
        height_px=340,
    )


def _series(
    name: str, colour: str, points: Sequence[CurvePoint], latencies: Sequence[float]
) -> ChartSeries:
    return ChartSeries(
        name=name,
        colour=colour,
        x=[point.request_rate for point in points],
        y=latencies,
        hover=[
            f"{units.number(point.request_rate)} requests/s\n{name}: {units.ms(latency)}"
            for point, latency in zip(points, latencies, strict=True)
        ],
    )
