"""The interface of a step, and the state of the job that steps share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from batchgauge.audit import Audit
from batchgauge.config.resolve import Run, plan_runs
from batchgauge.errors import BatchgaugeError
from batchgauge.packages import inspect_package
from batchgauge.protocol import Request, Upload
from batchgauge.report import Facts, Point
from batchgauge_profiling.fixes.base import Recipe
from batchgauge_profiling.inputs.dataset import Dataset, open_dataset
from batchgauge_profiling.models.cache import Sources
from batchgauge_profiling.models.trial_run import TrialRun
from batchgauge_profiling.recorder import Recorder
from batchgauge_profiling.system.forks import in_fork
from batchgauge_profiling.task import Task, UploadedPackage


@dataclass
class Job:
    request: Request
    task: Task
    recorder: Recorder
    sweep_error: BatchgaugeError | None = None
    """Why the first runner or point that failed did so."""
    audit: Audit | None = None
    best_recipe: Recipe | None = None
    """Of the recommended fix, if there is one."""

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.task, self._read(self.request.package))

    @cached_property
    def baseline(self) -> Sources:
        """It is given the candidate's samples."""
        assert self.request.baseline is not None
        return Sources(self.task, self._read(self.request.baseline), self.trial.samples)

    @cached_property
    def dataset(self) -> Dataset:
        """The request's `dataset`, or else its samples' rows. Empty if it has neither."""
        if not (self.task.dataset or self.task.samples) or self.trial.error is not None:
            return Dataset([])
        return in_fork(open_dataset, self.trial.task, self.trial.samples)

    @cached_property
    def runs(self) -> list[Run]:
        return plan_runs(self.task.config, self.sources.upload.package)

    @property
    def trial(self) -> TrialRun:
        """Of the upload's first model."""
        return self.sources.trial(self.sources.first)

    @property
    def facts(self) -> Facts:
        """The records of the steps so far."""
        return self.recorder.facts

    @property
    def measured(self) -> list[Point]:
        return [point for point in self.recorder.points if point.measured]

    def _read(self, file: Upload) -> UploadedPackage:
        package = inspect_package(file.path, self.task.limits, verify=False)
        return UploadedPackage(file.path, file.sha256, package)


class Step(ABC):
    """One stage of a job. It only coordinates: all work with tensors runs in forks."""

    name: ClassVar[str]
    """The job's `stage` while it runs."""
    weight: ClassVar[float] = 1
    """Its share of the progress bar, relative to the sweep's."""
    failure: ClassVar[str | None] = None
    """The warning that its failure gives. None where its failure is the job's."""
    time_share: ClassVar[float] = 1
    """How much of the job's remaining time it may take, if it has a `failure`."""
    needs_points: ClassVar[bool] = True
    """Whether it is left out when the sweep measured nothing."""

    def wanted(self, request: Request) -> bool:
        return True

    @abstractmethod
    def run(self, job: Job) -> Facts:
        """Returns a `Facts` in which only this step's fields are set."""
