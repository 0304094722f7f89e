"""Give the verdict."""

from batchgauge.config.resolve import is_gated
from batchgauge.protocol import Request
from batchgauge.report import Facts
from batchgauge.stats.gate import judge
from batchgauge_profiling.steps.base import Job, Step


class GateStep(Step):
    name = "gate"
    weight = 0.05

    def wanted(self, request: Request) -> bool:
        return is_gated(request.config, request.baseline is not None)

    def run(self, job: Job) -> Facts:
        facts = job.facts
        return Facts(
            gate=judge(job.task.config, facts.runners, job.recorder.points, facts.comparison)
        )
