"""Where the time goes, layer by layer."""

from batchgauge.audit import Audit
from batchgauge.render import units
from batchgauge.render.layout import Cell, Column, Section
from batchgauge.report import Layer, Report
from batchgauge.roofline import Roofline
from batchgauge.text import one_line

_MAX_OPERATORS = 20


def slowest(report: Report, audit: Audit | None) -> Section:
    top = max((layer.share for layer in report.layers), default=0) or 1
    columns: list[Column[Layer]] = [
        Column("Layer", lambda x: Cell(x.path or "(root)", "code", details=_details(x))),
        Column("Type", lambda x: Cell(one_line(x.type, 28), "soft")),
        Column("Time", lambda x: units.ms(x.time_ms), "number"),
        Column("Share", lambda x: Cell(units.share(x.share), bar=x.share / top), "number"),
        Column("Work", lambda x: units.flops(x.flops or None), "number"),
        Column("Achieved", _achieved, "number", dashboard_only=True),
        Column("Of roofline", lambda x: units.share(x.roofline_share), "number"),
        Column("Bound by", lambda x: Cell(x.bound or units.UNKNOWN, "soft")),
    ]
    note = ""
    if profiled := report.layer_pass:
        batch = f" at batch {profiled.batch_size}" if profiled.batch_size else ""
        note = f"All layers add up to a profiled pass of {units.ms(profiled.time_ms)}{batch}."
        if profiled.roofline:
            note += f" {_describe(profiled.roofline, report.layers)}"
    rows = sorted(report.layers, key=lambda layer: -layer.time_ms)
    return Section("Slowest layers", columns, rows, note, max_rows=10, folded=True)


def _describe(roofline: Roofline, layers: list[Layer]) -> str:
    peaks = roofline.peaks
    used = {layer.dtype for layer in layers if layer.flops} & peaks.flops_per_s.keys() or {
        "float32"
    }
    if "float32" in used:
        used.add("tf32")
    rates = (
        f"{units.flops(r)}/s in {name}" for name, r in peaks.flops_per_s.items() if name in used
    )
    threads = f" on {units.plural(peaks.threads, 'thread')}" if peaks.threads else ""
    limits = (
        f"{', '.join(rates)} and {units.size(peaks.bytes_per_s)}/s{threads}, "
        f"{'scaled from what' if peaks.scaled else 'as'} the worker measured at its start"
    )
    if roofline.share is None:
        return f"The device's roofline ({limits}) has no peak for this model's dtype."
    text = (
        f"A call of {units.ms(roofline.time_ms)} reaches {units.share(roofline.share)} of the "
        f"device's roofline ({limits}), and is mostly bound by {roofline.bound}."
    )
    if max(roofline.share, *(layer.roofline_share or 0 for layer in layers), 0) > 1.05:
        text += " Over 100% means that kernels skip work, or that the worker started under load."
    return text


def _achieved(layer: Layer) -> str:
    return f"{units.flops(layer.flops_per_s)}/s" if layer.flops_per_s else units.UNKNOWN


def _details(layer: Layer) -> list[str]:
    lines = [
        f"{operator.name}: {units.ms(operator.time_ms)} in {units.plural(operator.calls, 'call')}"
        for operator in layer.operators[:_MAX_OPERATORS]
    ]
    if (others := len(layer.operators) - _MAX_OPERATORS) > 0:
        lines.append(f"and {others} more operators")
    if layer.input_shapes:
        lines.append(f"takes {units.shapes(layer.input_shapes)}")
    if layer.output_shapes:
        lines.append(f"gives {units.shapes(layer.output_shapes)} {layer.dtype or ''}")
    return [*lines, layer.source] if layer.source else lines
