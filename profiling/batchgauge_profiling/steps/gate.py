"""Give the verdict."""

from batchgauge.protocol import Request
from batchgauge.report import Facts
from batchgauge.stats.gate import judge
from batchgauge_profiling.steps.base import Job, Step


class GateStep(Step):
    name = "gate"
    weight = 0.05

    def wanted(self, request: Request) -> bool:
        return request.config.is_gated(has_baseline=request.baseline is not None)

    def run(self, job: Job) -> Facts:
        return Facts(gate=judge(job.task.config, job.facts, job.recorder.points))
