"""Fold each rule's places into one finding, and put the worst first."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import get_args

from batchgauge.audit import Finding, Severity
from batchgauge_profiling.audit.evidence import Evidence, Hit
from batchgauge_profiling.audit.rules import RULES

_HIGH_SHARE = 0.3
_MEDIUM_SHARE = 0.05


def find(
    evidence: Evidence, guard: Callable[[str], AbstractContextManager[object]] = nullcontext
) -> list[Finding]:
    """Ranked by severity, then by the time touched. `guard` may catch a rule's failure."""
    findings = []
    for rule, check in RULES.items():
        with guard(rule):
            if hit := check(evidence):
                findings.append(_fold(rule, hit, evidence))
    return sorted(findings, key=lambda f: (get_args(Severity).index(f.severity), -(f.share or 0)))


def _fold(rule: str, hit: Hit, evidence: Evidence) -> Finding:
    ops = [op for place in hit.places for op in place]
    share = evidence.share(ops) if hit.share is None and ops else hit.share
    costliest = max(
        (op for op in ops if op.place.source),
        key=lambda op: evidence.op_ms.get(op.index, 0.0),
        default=None,
    )
    return Finding(
        rule=rule,
        severity=hit.severity or _severity(share),
        layers=list(dict.fromkeys(op.layer for op in ops)),
        count=max(len(hit.places), 1),
        source=costliest.place.source if costliest else None,
        share=share,
        message=hit.message,
        fix=hit.fix,
    )


def _severity(share: float | None) -> Severity:
    if share is None:
        return "medium"
    return "high" if share >= _HIGH_SHARE else "medium" if share >= _MEDIUM_SHARE else "low"
