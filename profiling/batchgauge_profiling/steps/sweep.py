"""Measure every runner at every sample and batch size."""

from batchgauge.config.resolve import Run
from batchgauge.errors import BatchgaugeError
from batchgauge.report import Facts, RunnerOutcome
from batchgauge_profiling.failures import MISSING_LIBRARY
from batchgauge_profiling.fixes import configured_recipe
from batchgauge_profiling.measure.runner_sweep import RunnerSweep
from batchgauge_profiling.steps.base import Job, Step


class SweepStep(Step):
    name = "profile"
    needs_points = False

    def run(self, job: Job) -> Facts:
        outcomes: list[RunnerOutcome] = []
        for index, run in enumerate(job.runs):
            outcomes.append(RunnerOutcome(model=run.model, runner=run.runner.name, status="FAIL"))
            job.facts.runners = outcomes  # Each point is published with its runner.
            error = _sweep(job, run, outcomes[-1], index)
            job.recorder.publish()
            job.sweep_error = job.sweep_error or error
        return Facts(runners=outcomes)


def _sweep(job: Job, run: Run, outcome: RunnerOutcome, index: int) -> BatchgaugeError | None:
    """One runner's failure does not stop the others, so it is returned."""
    recipe = configured_recipe(run.runner, job.task.config)
    try:
        sweep = RunnerSweep(job.sources.source(run.source), recipe, outcome, job.recorder)
        sweep.run(lambda done: job.recorder.advance((index + done) / len(job.runs)))
    except BatchgaugeError as error:
        outcome.status = "SKIPPED" if error.code == MISSING_LIBRARY else "FAIL"
        outcome.reason = str(error)
        return error
    return sweep.first_error
