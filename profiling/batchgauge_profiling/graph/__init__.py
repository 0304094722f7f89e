"""A loaded model as a list of operators in plain data, the same for every kind of file."""

from torch import fx, jit, nn

from batchgauge_profiling.graph.exported import ExportedReader, is_exported
from batchgauge_profiling.graph.onnx.module import OnnxModule
from batchgauge_profiling.graph.onnx.reader import OnnxReader
from batchgauge_profiling.graph.reader import GraphReader
from batchgauge_profiling.graph.script import ScriptReader

__all__ = ["GraphReader", "OnnxReader", "Reader", "has_graph", "read_graph"]

Reader = GraphReader | OnnxReader


def has_graph(module: nn.Module) -> bool:
    return isinstance(module, jit.ScriptModule) or is_exported(module)


def read_graph(module: nn.Module, method: str = "forward") -> Reader:
    """Read a TorchScript method, an exported program's module or an ONNX file. Nothing is run."""
    if isinstance(module, jit.ScriptModule):
        return ScriptReader(module, method)
    if isinstance(module, OnnxModule):
        return OnnxReader(module)
    if isinstance(module, fx.GraphModule):
        return ExportedReader(module)
    raise TypeError(f"{type(module).__name__} has no graph: script, trace or export it first.")
