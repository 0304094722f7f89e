"""The audit and the layer pass of one model. Whatever fails here, the profile still stands."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from batchgauge.audit import Audit
from batchgauge.report import Layer, LayerPass, Notice
from batchgauge_profiling.audit.gathering import audit, describe_device
from batchgauge_profiling.graph import OnnxReader, Reader, read_graph
from batchgauge_profiling.layers import Timer, open_timer
from batchgauge_profiling.layers.model_call import ModelCall
from batchgauge_profiling.layers.roofline import PassCosts

_MAX_PASSES = 5
# Passes end once they have taken this long. Three give a median, so those may take longer.
_BUDGET_S = 0.5
_BUDGET_FOR_THREE_S = 5.0
_MAX_CAUSE_LENGTH = 300


@dataclass
class AuditResult:
    audit: Audit | None = None
    layers: list[Layer] = field(default_factory=list)
    layer_pass: LayerPass | None = None
    warnings: list[Notice] = field(default_factory=list)


def preload() -> None:
    """Prepare a process that jobs are forked from. Importing this module does most of it."""
    # The profiler would otherwise write two lines to the job's log for each pass.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")


def run_audit(call: ModelCall, trace_path: Path | None = None) -> AuditResult:
    """Never raises: a part that fails is left out, with a warning."""
    result = AuditResult()
    reader = timer = None
    with _warning_on_failure(result, "audit_failed", "The model's graph could not be read"):
        reader = read_graph(call.module, call.method)
    if reader is None:
        return result

    if call.args is not None:
        with _warning_on_failure(result, "layer_pass_failed", "The layers could not be timed"):
            timer = _time_layers(call, reader, result)
    if timer is not None:
        with _warning_on_failure(result, "layer_pass_failed", "The roofline was left out"):
            _add_roofline(call, reader, timer, result)
    if timer is not None and trace_path is not None:
        with _warning_on_failure(result, "trace_failed", "The trace could not be written"):
            timer.write_trace(trace_path)
    with _warning_on_failure(result, "audit_failed", "The audit failed"):
        result.audit = audit(
            call,
            reader,
            timer,
            lambda rule: _warning_on_failure(
                result, "audit_rule_failed", f"The rule {rule} was left out"
            ),
        )
    return result


def _time_layers(call: ModelCall, reader: Reader, result: AuditResult) -> Timer:
    timer, started = open_timer(call, reader), time.monotonic()
    for done in range(1, _MAX_PASSES + 1):
        timer.measure()
        if time.monotonic() - started > (_BUDGET_FOR_THREE_S if done < 3 else _BUDGET_S):
            break
    result.layers, result.layer_pass = timer.layers(), timer.layer_pass()
    if call.device.type == "cuda" and not timer.on_device:
        message = (
            "The profiler saw no work on the GPU, so the layers show the host's time. "
            "Check that CUPTI is installed, and that no other profiler holds the GPU."
        )
        result.warnings.append(Notice(code="no_device_time", message=message))
    return timer


def _add_roofline(call: ModelCall, reader: Reader, timer: Timer, result: AuditResult) -> None:
    if call.peaks is None or result.layer_pass is None:
        return
    hardware, tf32 = describe_device(call.device), []
    if hardware.has_tf32 and not isinstance(reader, OnnxReader):  # Its sessions have TF32 off.
        tf32 += ["matmul"] * hardware.tf32_matmul
        tf32 += ["convolution", "recurrent"] * hardware.tf32_convolution
    has_times = timer.on_device or not hardware.is_gpu
    op_ms = timer.op_ms() if has_times else None
    costs = PassCosts(timer.graph.ops, op_ms, call.peaks, tf32)
    result.layers = [costs.of_layer(layer) for layer in result.layers]
    pass_ms = result.layer_pass.time_ms
    busy_ms = call.device_time_ms or (pass_ms if timer.on_device else None)
    time_ms = (busy_ms if call.copies_are_timed else call.latency_ms) or pass_ms
    result.layer_pass.roofline = costs.of_call(time_ms, max(time_ms - (busy_ms or time_ms), 0))


@contextmanager
def _warning_on_failure(result: AuditResult, code: str, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        message = f"{what}: {_cause(error)} The timings are not affected."
        result.warnings.append(Notice(code=code, message=message))


def _cause(error: Exception) -> str:
    """TorchScript puts the cause after its traceback, and a callback's stack after the cause."""
    lines = str(error).partition("\nAt:\n")[0].strip().splitlines()
    return (lines[-1] if lines else type(error).__name__)[:_MAX_CAUSE_LENGTH].rstrip(".") + "."
