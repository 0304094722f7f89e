"""Where the time goes, layer by layer."""

from batchgauge.audit import Audit
from batchgauge.render import units
from batchgauge.render.layout import Cell, Column, Section
from batchgauge.report import Layer, Report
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
    ]
    note = ""
    if profiled := report.layer_pass:
        batch = f" at batch {profiled.batch_size}" if profiled.batch_size else ""
        note = f"All layers add up to a profiled pass of {units.ms(profiled.time_ms)}{batch}."
    rows = sorted(report.layers, key=lambda layer: -layer.time_ms)
    return Section("Slowest layers", columns, rows, note, max_rows=10, folded=True)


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
