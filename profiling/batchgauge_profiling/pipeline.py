"""Run a job's steps in order. Progress, deadlines and what a failure means are decided here."""

import itertools
import traceback
from collections.abc import Sequence

from batchgauge.errors import ModelError
from batchgauge.protocol import Request
from batchgauge.report import Notice
from batchgauge_profiling.failures import UNSUPPORTED, explain
from batchgauge_profiling.recorder import Recorder
from batchgauge_profiling.steps import STEPS
from batchgauge_profiling.steps.base import Job, Step
from batchgauge_profiling.system.forks import time_limit
from batchgauge_profiling.task import Task

_WIND_UP_S = 1.0
"""Kept back from `timeout_s`, to end the job in."""


def run_job(request: Request, recorder: Recorder, steps: Sequence[Step] = STEPS) -> None:
    """Raises the job's error if it measured nothing."""
    samples, dataset = (
        [file.path for file in files] for files in (request.samples, request.dataset)
    )
    task = Task(
        request.config, samples, request.scratch, request.device_id, request.limits, dataset
    )
    job = Job(request, task, recorder)
    wanted = [step for step in steps if step.wanted(request)]
    ends = list(itertools.accumulate(step.weight for step in wanted))
    for step, end in zip(wanted, ends, strict=True):
        if job.measured or not step.needs_points:
            optional = step.failure if job.measured else None
            with recorder.stage(step.name, 0.99 * end / ends[-1], optional):
                _run_step(step, job)
    if not job.measured:
        cause = job.sweep_error
        assert cause is not None
        code = "model_failed" if cause.code == UNSUPPORTED else cause.code
        raise ModelError(code, cause.message, cause.hint)


def _run_step(step: Step, job: Job) -> None:
    if step.failure is None:
        job.recorder.publish(step.run(job))
        return
    try:
        with time_limit(step.time_share * (job.task.seconds_left - _WIND_UP_S)):
            job.recorder.publish(step.run(job))
    except Exception as error:
        traceback.print_exc()
        message = f"The {step.name} step did not finish: {explain(error)}"
        job.recorder.warn([Notice(code=step.failure, message=message)])
