"""Time an ONNX file's layers with ONNX Runtime's own profiler, on the graph as it is optimised."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from batchgauge_profiling.graph.onnx.reader import (
    Event,
    OnnxReader,
    end_profile,
    node_events,
    node_name,
)
from batchgauge_profiling.graph.ops import Graph, Op
from batchgauge_profiling.layers.model_call import ModelCall
from batchgauge_profiling.layers.timer import Timer
from batchgauge_profiling.layers.trace import PassTimes

_PRODUCT = re.compile("Conv|MatMul|Gemm")
_SEPARATOR = re.compile(r"[/_ ]")
_FUSED_REACH = 6


class OnnxTimer(Timer):
    """A fused kernel's time goes to the node that it was named after, or to that one's product.

    A kernel that can't be traced back, such as a change of layout, is a layer of its own.
    """

    def __init__(self, model_call: ModelCall, reader: OnnxReader) -> None:
        super().__init__(model_call, reader)
        self._reader, self._feeds = reader, reader.module.feeds(model_call.fresh_inputs()[0])
        self._ops = list(self.graph.ops)
        self._by_name = {name: i for i, node in enumerate(reader.nodes) for name in node.outputs}
        self._by_name |= {node.name: index for index, node in enumerate(reader.nodes)}
        self._owners: dict[str, int] = {}
        self._session: Any = None
        self._fastest: list[Event] = []
        self._start()
        self._collect()  # The first call shows which kernels there are.

    def measure(self) -> None:
        if self._session is None:
            self._start()
        self._session.run(None, self._feeds)

    def write_trace(self, path: Path) -> None:
        self._all_passes()
        trace = {"traceEvents": self._fastest, "traceName": path.name}
        path.write_text(json.dumps(trace, separators=(",", ":")), "utf-8")

    def _all_passes(self) -> list[PassTimes]:
        if self._session is not None:
            self._collect()
        return self._passes

    def _start(self) -> None:
        self._session = self._reader.open_profiled(self._model_call.optimization)
        self._session.run(None, self._feeds)

    def _collect(self) -> None:
        """A session gives its profile only once. Its first call was the warm-up."""
        events, self._session = end_profile(self._session), None
        runs = [event for event in events if event.get("name") == "model_run"]
        for number, run in enumerate(runs):
            own = [e for e in events if 0 <= e.get("ts", -1) - run["ts"] <= run["dur"]]
            times = self._times(own)
            if number:
                self._passes.append(times)
                if times.total_ms == min(each.total_ms for each in self._passes):
                    self._fastest = own
        self.graph = Graph(self._ops, self.graph.results)

    def _times(self, events: Sequence[Event]) -> PassTimes:
        """A build with CUDA profiling adds an event for each of the GPU's kernels."""
        on_gpu: dict[str, float] = defaultdict(float)
        for event in events:
            if event.get("cat") == "Kernel":
                on_gpu[event["args"].get("parent_name", "")] += event["dur"]
        op_ms: dict[int, float] = defaultdict(float)
        for event in node_events(events):
            name = node_name(event)
            if name not in self._owners:
                self._owners[name] = self._owner(name, event["args"].get("op_name", name))
            op_ms[self._owners[name]] += (
                on_gpu.get(event["name"], 0) if on_gpu else event["dur"]
            ) / 1000
        return PassTimes(sum(op_ms.values()), op_ms, on_device=bool(on_gpu))

    def _owner(self, name: str, kernel: str) -> int:
        """The optimiser names a kernel after a node or its output, with something added."""
        name = name.removeprefix("fused ")
        stems = (name, *(name[: found.start()] for found in [*_SEPARATOR.finditer(name)][::-1]))
        index = next((self._by_name[stem] for stem in stems if stem in self._by_name), None)
        if index is None:
            label = f"onnxruntime::{kernel}"
            self._ops.append(Op(len(self._ops), label, layer=f"({kernel})"))
            return len(self._ops) - 1
        if not _PRODUCT.search(kernel):
            return index
        taken, reached = set(self._owners.values()), [self._ops[index]]
        for _ in range(_FUSED_REACH):
            reached = [op for op in reached if op.index not in taken]
            if product := next((op for op in reached if op.flops), None):
                return product.index
            reached = [before for op in reached for before in self.graph.producers(op)]
        return index
