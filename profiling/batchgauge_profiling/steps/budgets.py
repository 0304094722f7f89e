"""Measure the points again for the gate's budgets: every call, in several new processes."""

from batchgauge.protocol import Request
from batchgauge.report import Facts, Point
from batchgauge.stats.budgets import ProcessRun
from batchgauge.stats.gate import budgeted_points
from batchgauge_profiling.fixes import configured_recipe
from batchgauge_profiling.measure.budget_loop import BudgetLoop
from batchgauge_profiling.measure.timed_model import TimedModel
from batchgauge_profiling.steps.base import Job, Step
from batchgauge_profiling.system.devices import Sensors
from batchgauge_profiling.system.forks import Fork

_LEAST_MS = 300
"""Of calls in each process, so that a throughput includes the rare stalls of a fast model."""


class BudgetsStep(Step):
    name = "budgets"

    def wanted(self, request: Request) -> bool:
        gate = request.config.gate
        return any((gate.max_p99_latency_ms, gate.min_throughput, gate.max_peak_memory_mib))

    def run(self, job: Job) -> Facts:
        config, points = job.task.config, job.recorder.points
        runs = {(run.model, run.runner.name): run for run in job.runs}
        least_ms = _LEAST_MS if config.gate.min_throughput else 0

        def measure(point: Point, calls: int, seconds: float) -> tuple[ProcessRun, Sensors]:
            run = runs[point.model, point.runner]
            source = job.sources.source(run.source)
            shape = source.trial.samples[point.sample], point.batch_size
            variant = source.variant(configured_recipe(run.runner, config), *shape)
            with Fork() as fork:
                model = fork.create(TimedModel, job.task, variant)
                model.call(TimedModel.select, *shape)
                return model.call(TimedModel.time_every_call, calls, least_ms, seconds)

        budgeted = budgeted_points(config, points)
        seconds = min(config.gate.max_time_s, 0.8 * job.task.seconds_left)
        loop = BudgetLoop(config.gate, seconds, job.recorder.advance)
        chosen = points if config.gate.min_throughput else budgeted
        return Facts(budgets=loop.run(chosen, budgeted, measure))
