"""The steps of a job. One class and one entry in STEPS each."""

from batchgauge_profiling.steps.audit import AuditStep
from batchgauge_profiling.steps.base import Step
from batchgauge_profiling.steps.budgets import BudgetsStep
from batchgauge_profiling.steps.compare import CompareStep
from batchgauge_profiling.steps.explain import ExplainStep
from batchgauge_profiling.steps.gate import GateStep
from batchgauge_profiling.steps.load import LoadStep
from batchgauge_profiling.steps.outputs import OutputsStep
from batchgauge_profiling.steps.serving import ServingStep
from batchgauge_profiling.steps.sweep import SweepStep
from batchgauge_profiling.steps.try_fixes import FixesStep

STEPS: tuple[Step, ...] = (
    LoadStep(),
    SweepStep(),
    CompareStep(),
    OutputsStep(),
    BudgetsStep(),
    GateStep(),
    # The verdict is stored by now. A failure of what follows is only a warning.
    ExplainStep(),
    AuditStep(),
    FixesStep(),
    ServingStep(),
)
