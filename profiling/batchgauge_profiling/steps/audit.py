"""Time the upload's layers, and look for known causes of slowness."""

from batchgauge.protocol import AuditEvent
from batchgauge.report import Facts, File, Point
from batchgauge_profiling.measure.audited_model import AuditedModel
from batchgauge_profiling.models.trial_run import TrialRun
from batchgauge_profiling.steps.base import Job, Step
from batchgauge_profiling.system.forks import Fork

TRACE = "trace.json"


class AuditStep(Step):
    name = "audit"
    weight = 0.05
    failure = "audit_failed"
    time_share = 0.5
    needs_points = False  # The graph may show why the model did not run.

    def run(self, job: Job) -> Facts:
        recorder, first = job.recorder, job.facts.runners[0]
        own = [p for p in recorder.points if (p.model, p.runner) == (first.model, first.runner)]
        point = _point_to_audit(job.trial, recorder.points, own if first.as_uploaded else [])
        limit = _fixed_batch(own) if first.as_uploaded else None
        with Fork() as fork:
            model = fork.create(AuditedModel, job.task, job.trial, point, limit, job.request.peaks)
            result = model.call(AuditedModel.run_audit, recorder.outputs / TRACE)
        recorder.warn(result.warnings)
        if (recorder.outputs / TRACE).exists():
            description = "One pass, to open in Perfetto"
            recorder.offer(File(name=TRACE, kind="trace", description=description))
        if result.audit is not None:
            job.audit = result.audit
            recorder.emit(AuditEvent(audit=result.audit))
        layer_pass = result.layer_pass
        flops = layer_pass.flops // (layer_pass.batch_size or 1) if layer_pass else None
        facts = job.trial.facts.model_copy(update={"flops": flops})
        return Facts(model=facts, layers=result.layers, layer_pass=layer_pass)


def _fixed_batch(points: list[Point]) -> str | None:
    """Why a model that ran at only one size failed at a neighbouring one."""
    sizes = {point.batch_size or 1 for point in points if point.measured}
    if len(sizes) != 1:
        return None
    near = (
        p for p in points if p.status == "unsupported" and (p.batch_size or 1) <= 2 * min(sizes)
    )
    return next((point.reason for point in near), None)


def _point_to_audit(trial: TrialRun, points: list[Point], own: list[Point]) -> Point | None:
    """The upload's own first point, or else the shape of another runner's, without its time."""
    if trial.error is not None:
        return None
    if point := next((point for point in own if point.measured), None):
        return point
    other = next((point for point in points if point.measured), None)
    return other and other.model_copy(update={"p50_latency": None, "device_time_ms": None})
