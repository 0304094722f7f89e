"""Fold each rule's places into one finding, and put the worst first."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import get_args

from batchgauge.audit import Finding, Severity
from batchgauge_profiling.audit.evidence import Evidence, Hit
from batchgauge_profiling.audit.rules import RULES

_HIGH_GAIN = 0.2
_MEDIUM_GAIN = 0.03
_ASSUMED_SHARE = 0.15
"""Where nothing was timed. Under the high gain, so that no guess is ever `high`."""


def find(
    evidence: Evidence, guard: Callable[[str], AbstractContextManager[object]] = nullcontext
) -> list[Finding]:
    """Ranked by severity, then by the likely gain. `guard` may catch a rule's failure."""
    findings = []
    for rule, check in RULES.items():
        with guard(rule):
            if hit := check(evidence):
                finding = _fold(rule, hit, evidence)
                findings.append((finding, _gain(hit, finding.share)))
    findings.sort(key=lambda f: (get_args(Severity).index(f[0].severity), -f[1]))
    return [finding for finding, _ in findings]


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
        severity=hit.severity or _severity(_gain(hit, share)),
        layers=list(dict.fromkeys(op.layer for op in ops)),
        count=max(len(hit.places), 1),
        source=costliest.place.source if costliest else None,
        share=share,
        message=hit.message,
        fix=hit.fix,
    )


def _gain(hit: Hit, share: float | None) -> float:
    return hit.saving * (_ASSUMED_SHARE if share is None else share)


def _severity(gain: float) -> Severity:
    return "high" if gain >= _HIGH_GAIN else "medium" if gain >= _MEDIUM_GAIN else "low"
