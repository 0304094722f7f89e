"""torchfunc's interface, for eager modules and loaded ones alike."""

from batchgauge_profiling.audit.module_checks import Depthwise, Inplace, TensorCores
from batchgauge_profiling.system.environment import info, installed
from batchgauge_profiling.torchfunc.performance import report, tips
from batchgauge_profiling.torchfunc.seeding import seed
from batchgauge_profiling.torchfunc.sizes import sizeof
from batchgauge_profiling.torchfunc.timer import Timer

__all__ = [
    "Depthwise",
    "Inplace",
    "TensorCores",
    "Timer",
    "info",
    "installed",
    "report",
    "seed",
    "sizeof",
    "tips",
]
