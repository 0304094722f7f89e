"""All the checks at once, as data and as advice."""

from typing import Any

from torch import nn

from batchgauge_profiling.audit.module_checks import five_keys, specific_tips
from batchgauge_profiling.graph import has_graph
from batchgauge_profiling.system.environment import installed


def report(module: nn.Module) -> dict[str, Any]:
    """Run every check: `torchscript`, `apex`, `inplace`, `depthwise` and `tensorcores`.

    Numbers index `module.modules()`, the root being 0. The module is not run.
    """
    return five_keys(module)


def tips(module: nn.Module, general: bool = True, specific: bool = True) -> str:
    """Advice, one tip to a line: on running any model (`general`), and on what `report` finds."""
    parts = [_general_tips(module) if general else ""]
    if specific:
        parts.append(specific_tips(report(module)))
    return "\n".join(filter(None, parts))


def _general_tips(module: nn.Module) -> str:
    lines = [
        "Serve in `eval()` mode, under `torch.inference_mode()`.",
        "On a GPU, with inputs of one shape, set `torch.backends.cudnn.benchmark = True`.",
    ]
    if not has_graph(module):
        lines.append(
            "The model runs eagerly. `torch.compile` fuses its operators, and `torch.export`, "
            "which replaces TorchScript, saves it for serving."
        )
    if installed("apex"):
        lines.append("Apex is installed, but `torch.autocast` has replaced its mixed precision.")
    return "\n".join(lines)
