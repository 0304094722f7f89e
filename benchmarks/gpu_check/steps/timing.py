"""A 1 ms model's latency against torch.utils.benchmark's, and its device time against events'."""

from dataclasses import asdict, dataclass
from statistics import median

import torch
from torch.utils.benchmark import Timer

from benchmarks.gpu_check.models import MillisecondModel, event_time_ms, millisecond_model
from benchmarks.gpu_check.rig import Rig

SECONDS = 40


@dataclass
class Reference:
    latency_ms: float
    """Waiting for each call, as a latency does."""
    queued_ms: float
    """Waiting only after many calls, which hides each one's launch behind the call before."""
    events_ms: float | None


@torch.inference_mode()
def time_directly(model: MillisecondModel, device: str) -> Reference:
    module = torch.jit.load(model.path, map_location=device)
    x = torch.randn(model.rows, model.width, device=device)
    names = {"module": module, "x": x, "wait": getattr(torch, device).synchronize}

    def median_ms(statement: str) -> float:
        return 1000 * Timer(statement, globals=names).blocked_autorange(min_run_time=0.6).median

    median_ms("module(x)")  # The clock takes time to rise from idle.
    return Reference(
        latency_ms=median_ms("module(x); wait()"),
        queued_ms=median_ms("module(x)"),
        events_ms=event_time_ms(lambda: module(x), blocks=20) if x.is_cuda else None,
    )


def run(rig: Rig) -> None:
    model = millisecond_model(rig)
    # Each process has a bias of its own, so the two take turns, and the median ratio counts.
    pairs = []
    for _ in range(1 if rig.rehearsal else 3):
        (point,) = rig.profile(model.path, model.config).points
        pairs.append((point, rig.on_device(time_directly, model, rig.kind)))
    rig.record(rows=model.rows, references=[asdict(theirs) for _, theirs in pairs])

    latency_ms = median(theirs.latency_ms for _, theirs in pairs)
    ratio = median(ours.p50_latency / theirs.latency_ms for ours, theirs in pairs)
    over_queued = median(ours.p50_latency / theirs.queued_ms for ours, theirs in pairs)
    rig.record(latency_ratio=ratio, latency_over_queued_calls=over_queued)
    rig.expect_of_card(0.7 < latency_ms < 1.5, f"The model takes {latency_ms:.3f} ms, near 1 ms")
    rig.expect_of_card(
        abs(ratio - 1) <= 0.02,
        f"Latency is {ratio:.4f} times torch.utils.benchmark's, against a limit of 2% "
        f"({over_queued:.4f} times its time for queued calls)",
    )
    if rig.kind == "cpu":
        return
    has_device_time = all(ours.device_time_ms for ours, _ in pairs)
    rig.expect(has_device_time, "Every point has a device time")
    if has_device_time:
        ratio = median(ours.device_time_ms / theirs.events_ms for ours, theirs in pairs)
        rig.record(device_time_ratio=ratio)
        rig.expect_of_card(
            abs(ratio - 1) <= 0.05,
            f"Device time is {ratio:.4f} times CUDA events', against a limit of 5%",
        )
