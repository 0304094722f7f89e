"""The real child, plus the plain timing loop that its figures are compared with.

A job labelled `timer: plain` skips the product: it times the model with a bare `perf_counter`
loop on the CPU, and answers with one point.
"""

import statistics
import time
from pathlib import Path

import torch

from batchgauge.protocol import Emit, EndEvent, PointEvent, Request
from batchgauge.report import Point
from batchgauge_profiling import child
from batchgauge_profiling.child import preload, prove

__all__ = ["preload", "prove", "run"]

MODULE = __name__
PLAIN = {"labels": {"timer": "plain"}}


def run(request: Request, emit: Emit) -> None:
    config = request.config
    if config.labels.get("timer") != "plain":
        return child.run(request, emit)
    if config.threads:
        torch.set_num_threads(config.threads)
    assert config.inputs and config.inputs[0].shape
    x = torch.randn([int(size) for size in config.inputs[0].shape])
    calls = config.stabilization_windows * config.window_size
    if config.target_formats == ["onnx"]:
        latencies = _bare_onnx_loop(request.package.path, x.numpy(), 200 + calls)[200:]
    else:
        model = torch.jit.load(request.package.path)
        with torch.inference_mode():
            _bare_loop(model, x, 200)
            latencies = _bare_loop(model, x, calls)
    point = Point(
        model="torchscript",
        runner="plain",
        sample=0,
        batch_size=len(x),
        status="ok",
        avg_latency=statistics.fmean(latencies),
        p50_latency=statistics.median(latencies),
    )
    emit(PointEvent(point=point))
    return emit(EndEvent())


def _bare_loop(model: torch.nn.Module, x: torch.Tensor, calls: int) -> list[float]:
    seconds = []
    for _ in range(calls):
        start = time.perf_counter()
        model(x)
        seconds.append(time.perf_counter() - start)
    return [1000 * elapsed for elapsed in seconds]


def _bare_onnx_loop(path: Path, x: object, calls: int) -> list[float]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options)
    feeds, seconds = {session.get_inputs()[0].name: x}, []
    for _ in range(calls):
        start = time.perf_counter()
        session.run(None, feeds)
        seconds.append(time.perf_counter() - start)
    return [1000 * elapsed for elapsed in seconds]
