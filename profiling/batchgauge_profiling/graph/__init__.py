"""A loaded model as a list of operators in plain data, the same for every kind of file."""

from torch import fx, jit, nn

from batchgauge_profiling.graph.exported import ExportedReader, is_exported
from batchgauge_profiling.graph.reader import GraphReader
from batchgauge_profiling.graph.script import ScriptReader

__all__ = ["GraphReader", "has_graph", "read_graph"]


def has_graph(module: nn.Module) -> bool:
    return isinstance(module, jit.ScriptModule) or is_exported(module)


def read_graph(module: nn.Module, method: str = "forward") -> GraphReader:
    """Read a TorchScript method, or the module of an exported program. Nothing is run."""
    if isinstance(module, jit.ScriptModule):
        return ScriptReader(module, method)
    if isinstance(module, fx.GraphModule):
        return ExportedReader(module)
    raise TypeError(f"{type(module).__name__} has no graph: script, trace or export it first.")
