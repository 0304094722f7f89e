"""Say why two models differ: by layer, by operator and by finding. Pure functions."""

from collections.abc import Sequence

from batchgauge.audit import Finding
from batchgauge.comparison import Change
from batchgauge.report import Layer

_COMPARED = {
    "type": "type",
    "dtype": "dtype",
    "input_shapes": "input shapes",
    "output_shapes": "output shapes",
}


def layer_changes(baseline: Sequence[Layer], candidate: Sequence[Layer]) -> list[Change]:
    """Largest rise first."""
    old, new = ({layer.path: layer for layer in side} for side in (baseline, candidate))
    changes = [_change(old.get(path), new.get(path)) for path in {**old, **new}]
    return sorted(changes, key=lambda change: -change.change_ms)


def operator_changes(baseline: Sequence[Layer], candidate: Sequence[Layer]) -> list[Change]:
    return layer_changes(_by_operator(baseline), _by_operator(candidate))


def _by_operator(layers: Sequence[Layer]) -> list[Layer]:
    totals: dict[str, Layer] = {}
    for operator in (operator for layer in layers for operator in layer.operators):
        empty = Layer(path=operator.name, type="operator", time_ms=0, share=0)
        total = totals.setdefault(operator.name, empty)
        total.time_ms += operator.time_ms
        total.flops += operator.flops
    return list(totals.values())


def _change(old: Layer | None, new: Layer | None) -> Change:
    layer = new or old
    assert layer is not None
    notes = [
        f"{label}: {getattr(old, key)} → {getattr(new, key)}"
        for key, label in _COMPARED.items()
        if old and new and getattr(old, key) != getattr(new, key)
    ]
    return Change(
        path=layer.path,
        type=layer.type,
        status="changed" if old and new else "added" if new else "removed",
        change_ms=(new.time_ms if new else 0) - (old.time_ms if old else 0),
        baseline_ms=old.time_ms if old else None,
        candidate_ms=new.time_ms if new else None,
        change_flops=(new.flops if new else 0) - (old.flops if old else 0),
        notes=notes,
    )


def new_findings(findings: Sequence[Finding], known: Sequence[Finding]) -> list[Finding]:
    """Those whose rule is new, or now applies in more places."""
    counts = {finding.rule: finding.count for finding in known}
    return [finding for finding in findings if finding.count > counts.get(finding.rule, 0)]
