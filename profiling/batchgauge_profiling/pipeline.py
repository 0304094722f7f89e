"""One job, top to bottom: load, profile, audit, compare, try fixes, judge."""

from batchgauge.audit import Audit
from batchgauge.config.resolve import Run, plan_runs
from batchgauge.errors import BatchgaugeError, ModelError
from batchgauge.packages import inspect_package
from batchgauge.protocol import AuditEvent, Request, Upload
from batchgauge.report import File, Notice, Point, RunnerOutcome
from batchgauge.stats.gate import judge
from batchgauge_profiling.failures import MISSING_LIBRARY
from batchgauge_profiling.models.cache import Sources
from batchgauge_profiling.models.trial_run import TrialRun
from batchgauge_profiling.recorder import Recorder
from batchgauge_profiling.runtimes.base import Recipe
from batchgauge_profiling.steps.audit import AuditedModel
from batchgauge_profiling.steps.compare import compare_with_baseline
from batchgauge_profiling.steps.sweep import Sweep
from batchgauge_profiling.steps.try_fixes import try_fixes
from batchgauge_profiling.system.forks import Fork
from batchgauge_profiling.task import Submitted, Task

TRACE = "trace.json"


def run_job(request: Request, recorder: Recorder, *, with_audit: bool = True) -> None:
    """Raises the job's error if it measured nothing."""
    config, facts = request.config, recorder.facts
    paths = [sample.path for sample in request.samples]
    task = Task(config, paths, request.scratch, request.device_id, request.limits)
    profiled = 0.9 / (1 + (request.baseline is not None) + 2 * config.try_fixes)

    with recorder.stage("load", until=0.05):
        sources = Sources(task, _read(request.package, task))
        recorder.warn(sources.upload.package.notices)
        trial = sources.inspect(sources.first)
        _record_inspection(trial, recorder)

    with recorder.stage("profile", until=profiled):
        runs = plan_runs(config, sources.upload.package)
        errors = [_profile(sources, run, recorder, i, len(runs)) for i, run in enumerate(runs)]

    audit = None
    if with_audit:
        with recorder.stage("audit", until=profiled + 0.05):
            audit = _audit(task, trial, recorder, runs[0])

    if not any(point.measured for point in recorder.points):
        cause = next(error for error in errors if error is not None)
        raise ModelError(
            "model_failed" if cause.code == "unsupported" else cause.code, *cause.args[1:]
        )

    if request.baseline is not None:
        with recorder.stage("compare", until=2 * profiled if config.try_fixes else 0.99):
            baseline = Sources(task, _read(request.baseline, task), trial.samples)
            facts.comparison = compare_with_baseline(sources, baseline, runs, recorder, audit)
    facts.gate = judge(config, facts.runners, recorder.points, facts.comparison)

    if config.try_fixes:
        with recorder.stage("fixes", until=0.99):
            try_fixes(sources, runs, recorder, audit)


def _read(file: Upload, task: Task) -> Submitted:
    return Submitted(file.path, file.sha256, inspect_package(file.path, task.limits, verify=False))


def _record_inspection(trial: TrialRun, recorder: Recorder) -> None:
    facts = recorder.facts
    facts.model, facts.environment = trial.facts, trial.environment
    facts.samples = {
        sample.id: {plan.name: list(plan.shape) for plan in sample.tensors}
        for sample in trial.samples
    }
    recorder.warn(trial.notices)


def _profile(
    sources: Sources, run: Run, recorder: Recorder, index: int, count: int
) -> BatchgaugeError | None:
    """Sweep one runner. Its failure is its own, and is returned."""
    config = sources.task.config
    outcome = RunnerOutcome(model=run.model, runner=run.runner.name, status="FAIL")
    recorder.facts.runners.append(outcome)
    recipe = Recipe.of(run.runner, config)
    try:
        sweep = Sweep(sources.source(run.source, recipe), recipe, outcome, recorder)
        sweep.run(lambda done: recorder.advance((index + done) / count))
    except BatchgaugeError as error:
        outcome.status = "SKIPPED" if error.code == MISSING_LIBRARY else "FAIL"
        outcome.reason = str(error)
        return error
    finally:
        recorder.publish()
    return sweep.first_error


def _audit(task: Task, trial: TrialRun, recorder: Recorder, run: Run) -> Audit | None:
    """Whatever happens here, the profile stands."""
    facts = recorder.facts
    own = [p for p in recorder.points if (p.model, p.runner) == (run.model, run.runner.name)]
    as_uploaded = facts.runners[0].as_uploaded
    point = _point_to_examine(trial, recorder.points, own if as_uploaded else [])
    limit = _fixed_batch(own) if as_uploaded else None
    try:
        with Fork() as fork:
            examiner = fork.create(AuditedModel, task, trial, point, limit)
            analysis = examiner.call(AuditedModel.run_audit, recorder.outputs / TRACE)
    except BatchgaugeError as error:
        recorder.warn([Notice(code="audit_failed", message=f"The audit failed: {error.message}")])
        return None
    recorder.warn(analysis.warnings)
    facts.layers, facts.layer_pass = analysis.layers, analysis.layer_pass
    if facts.model is not None and facts.layer_pass is not None:
        facts.model.flops = facts.layer_pass.flops // (facts.layer_pass.batch_size or 1)
    if (recorder.outputs / TRACE).exists():
        recorder.offer(File(name=TRACE, kind="trace", description="One pass, to open in Perfetto"))
    if analysis.audit is not None:
        recorder.emit(AuditEvent(audit=analysis.audit))
    return analysis.audit


def _fixed_batch(points: list[Point]) -> str | None:
    """Why a model that ran at only one size failed at a neighbouring one."""
    sizes = {point.batch_size or 1 for point in points if point.measured}
    if len(sizes) != 1:
        return None
    near = (
        p for p in points if p.status == "unsupported" and (p.batch_size or 1) <= 2 * min(sizes)
    )
    return next((point.reason for point in near), None)


def _point_to_examine(trial: TrialRun, points: list[Point], own: list[Point]) -> Point | None:
    """The upload's own first point, or else the shape of another runner's, without its time."""
    if trial.error is not None:
        return None
    if point := next((point for point in own if point.measured), None):
        return point
    other = next((point for point in points if point.measured), None)
    return other and other.model_copy(update={"p50_latency": None, "device_time_ms": None})
