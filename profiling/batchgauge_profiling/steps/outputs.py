"""Compare outputs on every real row: with the baseline's, or else with the upload's own."""

from collections.abc import Sequence

from batchgauge.comparison import RowCheck
from batchgauge.config.resolve import Run
from batchgauge.config.runners import plain_runner
from batchgauge.errors import BatchgaugeError
from batchgauge.protocol import Request
from batchgauge.report import Facts, Point
from batchgauge_profiling.fixes import configured_recipe
from batchgauge_profiling.fixes.base import Recipe
from batchgauge_profiling.measure.row_check import Side, check_rows
from batchgauge_profiling.models.cache import Source
from batchgauge_profiling.steps.base import Job, Step
from batchgauge_profiling.steps.compare import baseline_for
from batchgauge_profiling.system.forks import in_fork

_LARGEST_BATCH = 64
_TIME_SHARE = 0.6


class OutputsStep(Step):
    name = "outputs"
    weight = 0.2

    def wanted(self, request: Request) -> bool:
        config = request.config
        asked = (
            request.dataset
            or config.gate.max_output_error is not None
            or config.quality.min is not None
        )
        compares = request.baseline is not None or (asked and config.baseline is None)
        return bool((request.dataset or request.samples) and compares)

    def run(self, job: Job) -> Facts:
        runs = [
            run
            for run, outcome in zip(job.runs, job.facts.runners, strict=True)
            if outcome.status == "OK" and (job.request.baseline or not outcome.as_uploaded)
        ]
        checks = [
            _check(job, run, _TIME_SHARE * job.task.seconds_left / (len(runs) - done))
            for done, run in enumerate(runs)
        ]
        if (comparison := job.facts.comparison) is None:
            return Facts(row_checks=checks)
        errors = (comparison.output_error, *(check.output_error for check in checks))
        qualities = (check.quality for check in checks if check.quality)
        update = {
            "output_error": max((error for error in errors if error is not None), default=None),
            "quality": min(qualities, key=lambda quality: quality.score or 0, default=None),
        }
        return Facts(row_checks=checks, comparison=comparison.model_copy(update=update))


def _check(job: Job, run: Run, seconds: float) -> RowCheck:
    config = job.task.config
    own = [p for p in job.measured if (p.model, p.runner) == (run.model, run.runner.name)]
    point = _point_for_rows(own)

    def side(source: Source, recipe: Recipe) -> Side:
        samples = source.trial.samples
        return Side(source.variant(recipe, samples[point.sample], point.batch_size), samples)

    try:
        source = job.sources.source(run.source)
        if job.request.baseline is None:
            reference = side(
                source, Recipe(plain_runner(source.trial.file.format, run.runner.device))
            )
        else:
            reference = side(*baseline_for(job.baseline, run))
        candidate = side(source, configured_recipe(run.runner, config))
        check = in_fork(
            check_rows,
            job.task,
            reference,
            candidate,
            job.dataset,
            point.batch_size,
            config.quality.min,
            seconds,
        )
    except BatchgaugeError as error:
        check = RowCheck(reason=f"The rows could not be run: {error}")
    return check.model_copy(update={"model": run.model, "runner": run.runner.name})


def _point_for_rows(points: Sequence[Point]) -> Point:
    """A batch size that was measured: the largest modest one, or else the smallest."""
    modest = [point for point in points if (point.batch_size or 1) <= _LARGEST_BATCH]
    return max(modest, key=lambda point: point.batch_size or 1, default=points[0])
