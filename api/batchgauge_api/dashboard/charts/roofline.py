"""The chart of each layer's distance from the device's roofline, against the time that it takes."""

from collections.abc import Sequence

from batchgauge.render import units
from batchgauge.report import Layer
from batchgauge.text import one_line
from batchgauge_api.dashboard.charts.model import Axis, Chart, ChartSeries, Rule

_MOST_LAYERS = 300
_COLOURS = {"compute": "series-0", "memory": "series-1", "launches": "series-2"}


def roofline_chart(layers: Sequence[Layer]) -> Chart | None:
    known = [layer for layer in layers if layer.roofline_share is not None and layer.bound]
    if not known:
        return None
    drawn = sorted(known, key=lambda layer: -layer.share)[:_MOST_LAYERS]
    top = max(1, *(layer.roofline_share or 0 for layer in drawn))
    return Chart(
        title="Layers under the roofline",
        note="The roofline is the speed that the device's peak compute and memory bandwidth allow. "
        "Each dot is a layer, and those at the lower right have the most to gain."
        + (f" These are the {len(drawn)} slowest." if len(drawn) < len(known) else ""),
        x=Axis(title="Share of the time (%)", span=(0, 110 * drawn[0].share or 1)),
        y=Axis(title="Of the roofline (%)", span=(-4, 112 * top)),
        series=[
            _series(bound, group)
            for bound in _COLOURS
            if (group := [layer for layer in drawn if layer.bound == bound])
        ],
        rules=[Rule(y=100, label="the roofline", colour="soft")],
    )


def _series(bound: str, layers: Sequence[Layer]) -> ChartSeries:
    return ChartSeries(
        name=f"bound by {bound}",
        colour=_COLOURS[bound],
        mark="dots",
        x=[100 * layer.share for layer in layers],
        y=[100 * (layer.roofline_share or 0) for layer in layers],
        hover=[
            f"{one_line(layer.path or '(root)', 60)}\n{one_line(layer.type, 40)}, "
            f"{units.ms(layer.time_ms)}\n{units.share(layer.roofline_share)} of the roofline"
            for layer in layers
        ],
    )
