"""Load the upload, settle its inputs, and call it once."""

from batchgauge.report import Facts
from batchgauge_profiling.inputs.names import sample_names
from batchgauge_profiling.steps.base import Job, Step


class LoadStep(Step):
    name = "load"
    weight = 0.05
    needs_points = False

    def run(self, job: Job) -> Facts:
        job.recorder.warn(job.sources.upload.package.notices)
        trial = job.trial
        job.recorder.warn(trial.notices)
        if job.task.dataset:
            print(f"The dataset has {len(job.dataset):,} rows.")  # Or raises, before any timing.
        files = [sample.name for sample in job.request.samples]
        if trial.task.samples != job.task.samples:
            files = []  # Text is regrouped by length, so a sample is no longer a file.
        job.recorder.sample_names = sample_names(trial.samples, job.task.config, files)
        samples = {
            sample.id: {plan.name: list(plan.shape) for plan in sample.tensors}
            for sample in trial.samples
        }
        return Facts(model=trial.facts, environment=trial.environment, samples=samples)
