"""Where the time goes: a profiled pass, divided among layers and their operators."""

from batchgauge_profiling.graph import OnnxReader, Reader, read_graph
from batchgauge_profiling.layers.model_call import ModelCall
from batchgauge_profiling.layers.onnx_timer import OnnxTimer
from batchgauge_profiling.layers.timer import LayerTimer, Timer

__all__ = ["Timer", "open_timer"]


def open_timer(call: ModelCall, reader: Reader | None = None) -> Timer:
    reader = reader or read_graph(call.module, call.method)
    return OnnxTimer(call, reader) if isinstance(reader, OnnxReader) else LayerTimer(call, reader)
