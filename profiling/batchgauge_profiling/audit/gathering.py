"""Gather the evidence from torch, and assemble the audit."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

import torch

from batchgauge.audit import Audit, Finding
from batchgauge_profiling.audit.dialects import in_dialect
from batchgauge_profiling.audit.evidence import Evidence, Hardware
from batchgauge_profiling.audit.findings import find
from batchgauge_profiling.audit.module_checks import five_keys, specific_tips
from batchgauge_profiling.audit.wording import some_of
from batchgauge_profiling.graph import Reader
from batchgauge_profiling.layers import Timer
from batchgauge_profiling.layers.model_call import ModelCall
from batchgauge_profiling.weights import count_subnormals


def audit(
    call: ModelCall,
    reader: Reader,
    timer: Timer | None,
    guard: Callable[[str], AbstractContextManager[object]],
) -> Audit:
    """Without a timer, the findings come from the code alone and have no shares."""
    graph = timer.graph if timer else reader.graph()
    keys = five_keys(call.module, graph.ops)
    findings = find(
        Evidence(
            graph,
            describe_device(call.device),
            op_ms=timer.op_ms() if timer else {},
            busy_ms=timer.total_ms() if timer and timer.on_device else call.device_time_ms,
            latency_ms=call.latency_ms,
            batch_size=call.batch_size,
            batch_limit=call.batch_limit,
            retargeted=call.retargeted,
            subnormals={
                index: sum(map(count_subnormals, weights))
                for index, weights in reader.weights.items()
            },
            apex=keys["apex"],
        ),
        guard,
    )
    findings = in_dialect(findings, reader.dialect, on_gpu=call.device.type == "cuda")
    tips = "\n\n".join(filter(None, [*_paragraphs(findings), specific_tips(keys)]))
    return Audit(**keys, findings=findings, tips=tips)


def describe_device(device: torch.device) -> Hardware:
    if device.type != "cuda":
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return Hardware(cpu_bfloat16=native)
    # Unlike `allow_tf32`, these can be read whichever of torch's two interfaces set them.
    return Hardware(
        capability=torch.cuda.get_device_capability(device),
        tf32_matmul=torch.backends.cuda.matmul.fp32_precision == "tf32",
        tf32_convolution=torch.backends.cudnn.conv.fp32_precision == "tf32",  # type: ignore[attr-defined]
    )


def _paragraphs(findings: Iterable[Finding]) -> Iterable[str]:
    for number, finding in enumerate(findings, 1):
        share = "" if finding.share is None else f", {finding.share:.0%} of the time"
        lines = [f"{number}. {finding.rule} ({finding.severity}{share})", finding.message]
        if finding.layers:
            lines.append(f"Where: {some_of(finding.layers, limit=3)}")
        if finding.source:
            lines.append(f"Source: {finding.source}")
        yield "\n   ".join([*lines, f"Fix: {finding.fix}"])
