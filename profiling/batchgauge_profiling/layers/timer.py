"""Profile an instrumented copy of the model, so that the timed one is never touched."""

import json
import tempfile
import time
from abc import ABC, abstractmethod
from pathlib import Path
from statistics import median
from typing import Any

import torch

# torch.profiler's wrapper of this class spends seconds importing the compiler.
from torch.autograd.profiler import profile, record_function

from batchgauge.report import Layer, LayerPass
from batchgauge_profiling.graph import GraphReader, Reader
from batchgauge_profiling.layers.alignment import Node
from batchgauge_profiling.layers.model_call import ModelCall
from batchgauge_profiling.layers.nodes import nodes_of_ops
from batchgauge_profiling.layers.table import flops_per_s, tabulate
from batchgauge_profiling.layers.trace import PASS_RANGE, PassTimes, read_pass, relabel

# Under this, cold caches and the profiler's own start would show in a pass's first layers.
_REHEARSE_UNDER_S = 0.02


class Timer(ABC):
    """Each `measure` adds one profiled pass. The figures are medians over the passes."""

    def __init__(self, model_call: ModelCall, reader: Reader) -> None:
        self._model_call, self._source = model_call, reader
        with model_call.running():
            self.graph = reader.observe(*model_call.fresh_inputs())
        self._passes: list[PassTimes] = []

    @abstractmethod
    def measure(self) -> None: ...

    @abstractmethod
    def write_trace(self, path: Path) -> None:
        """The least disturbed pass, as a Chrome trace for Perfetto."""

    @property
    def on_device(self) -> bool:
        """Whether the times are a GPU's own."""
        return any(times.on_device for times in self._all_passes())

    def op_ms(self) -> dict[int, float]:
        passes = self._comparable_passes()
        return {
            op.index: median(times.op_ms.get(op.index, 0.0) for times in passes)
            for op in self.graph.ops
        }

    def layers(self) -> list[Layer]:
        return tabulate(self.graph.ops, self.op_ms())

    def nodes(self) -> list[Node]:
        return nodes_of_ops(self.graph.ops, self._source.weights)

    def passes(self) -> list[list[float] | None]:
        """The time of each of `nodes` in each pass. None for a pass whose records were lost."""
        on_device = self.on_device
        return [
            [times.op_ms.get(op.index, 0.0) for op in self.graph.ops]
            if times.on_device == on_device
            else None
            for times in self._all_passes()
        ]

    def total_ms(self) -> float:
        """The median of whole passes. On a GPU, the time for which it was busy."""
        return median(times.total_ms for times in self._comparable_passes())

    def layer_pass(self) -> LayerPass:
        # Under load every pass is interrupted somewhere, but most runs of an operator are not.
        time_ms = sum(self.op_ms().values()) or self.total_ms()
        flops = sum(op.flops for op in self.graph.ops)
        return LayerPass(
            batch_size=self._model_call.batch_size,
            time_ms=time_ms,
            flops=flops,
            flops_per_s=flops_per_s(flops, time_ms),
        )

    def _comparable_passes(self) -> list[PassTimes]:
        """A pass whose kernel records were lost has only host times, which must not be mixed in."""
        if not self._all_passes():
            raise ValueError("No pass has been measured: call measure() first.")
        on_device = self.on_device
        return [times for times in self._all_passes() if times.on_device == on_device]

    def _all_passes(self) -> list[PassTimes]:
        return self._passes


class LayerTimer(Timer):
    """For a torch model."""

    def __init__(self, model_call: ModelCall, reader: GraphReader) -> None:
        super().__init__(model_call, reader)
        self._call = reader.with_ranges()
        self._fastest_trace: dict[str, Any] = {}
        started = time.perf_counter()
        self._run("warm-up")
        self.call_s = time.perf_counter() - started

    def measure(self) -> None:
        device = "cuda" if self._model_call.device.type == "cuda" else None
        with profile(use_kineto=True, use_device=device) as profiler:
            if self.call_s < _REHEARSE_UNDER_S:
                self._run("rehearsal")
            self._run(PASS_RANGE)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trace.json")
            profiler.export_chrome_trace(str(path))
            trace = json.loads(path.read_text("utf-8", errors="replace"), strict=False)
        times = read_pass(trace["traceEvents"])
        self._passes.append(times)
        if times is min(self._comparable_passes(), key=lambda times: times.total_ms):
            self._fastest_trace = trace

    def write_trace(self, path: Path) -> None:
        events = relabel(self._fastest_trace["traceEvents"], self.graph.ops)
        trace = {**self._fastest_trace, "traceEvents": events, "traceName": path.name}
        path.write_text(json.dumps(trace, separators=(",", ":")), "utf-8")

    def _run(self, name: str) -> None:
        with self._model_call.running():
            args, kwargs = self._model_call.fresh_inputs()
            self._synchronise()
            with record_function(name):
                self._call(args, kwargs)
                self._synchronise()

    def _synchronise(self) -> None:
        if self._model_call.device.type == "cuda":
            torch.cuda.synchronize(self._model_call.device)
