"""The real child, plus the plain timing loop that its figures are compared with.

A job labelled `timer: plain` skips the product: it times the model with a bare `perf_counter`
loop on the CPU, and answers with one point.
"""

import statistics
import time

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
    model = torch.jit.load(request.package.path)
    assert config.inputs and config.inputs[0].shape
    x = torch.randn([int(size) for size in config.inputs[0].shape])
    with torch.inference_mode():
        _bare_loop(model, x, 200)
        latencies = _bare_loop(model, x, config.stabilization_windows * config.window_size)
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
