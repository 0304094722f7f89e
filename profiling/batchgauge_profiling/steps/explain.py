"""Find the layers that differ between the baseline and the candidate."""

import time

from batchgauge.protocol import Request
from batchgauge.report import Facts
from batchgauge_profiling.layers.changes import layer_changes, new_findings, operator_changes
from batchgauge_profiling.measure.audited_model import AuditedModel
from batchgauge_profiling.measure.turns import PairHost, Turns
from batchgauge_profiling.steps.base import Job, Step

_PASSES = range(3, 10)
_SECONDS = 2.0


class ExplainStep(Step):
    """Profiles both uploads in turns, at the point whose latency rose most."""

    name = "explain"
    weight = 0.1
    failure = "layer_comparison_failed"
    time_share = 0.5

    def wanted(self, request: Request) -> bool:
        return request.baseline is not None

    def run(self, job: Job) -> Facts:
        assert job.facts.comparison is not None
        comparison = job.facts.comparison.model_copy()
        timed = [point for point in comparison.points if point.change_percent is not None]
        if not timed:
            return Facts()
        worst = max(timed, key=lambda point: point.change_percent or 0)
        point = next(point for point in job.measured if point.key == worst.key)
        sides = [(job.task, side.trial(side.first), point) for side in (job.baseline, job.sources)]
        with PairHost(job.task) as host:
            old, new = host.load(AuditedModel, sides)
            turns, deadline = Turns(), time.monotonic() + _SECONDS
            for done in range(_PASSES[-1]):
                if done in _PASSES and time.monotonic() > deadline:
                    break
                for model in (old, new) if done % 2 else (new, old):
                    turns.take(model, AuditedModel.time_layers)
            before, after = old.call(AuditedModel.layers), new.call(AuditedModel.layers)
            # Both are audited alike here: the job's own audit may be of another shape.
            was, now = (side.call(AuditedModel.run_audit, None).audit for side in (old, new))
        comparison.layers = layer_changes(before, after)
        comparison.operators = operator_changes(before, after)
        comparison.change_flops = sum(change.change_flops for change in comparison.layers)
        if was and now:
            comparison.findings_added = new_findings(now.findings, was.findings)
            comparison.findings_removed = new_findings(was.findings, now.findings)
        return Facts(comparison=comparison)
