"""Drive the real child, inside its sandbox, through everything that depends on the device.

It needs no network, broker or database. On a CPU the same steps run with the CPU's expectations.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from batchgauge.config.runners import RUNNERS
from batchgauge.errors import BatchgaugeError
from batchgauge.limits import MIB
from benchmarks.overhead import against_plain_timer
from benchmarks.reference_child import MODULE
from harness.networks import TextEncoder, script, text_example, trace
from harness.profiler import Outcome, Profiler, open_profiler

QUICK = {"repeat": 5, "warmup": 3}


class Miss(Exception):
    pass


def expect(condition: object, seen: str) -> str:
    if not condition:
        raise Miss(seen)
    return seen


@dataclass
class Rig:
    profiler: Profiler
    folder: Path

    @property
    def on_gpu(self) -> bool:
        return self.profiler.kind == "cuda"

    @property
    def shape(self) -> list[int]:
        """At which `products` takes several milliseconds."""
        return [2048, 2048] if self.on_gpu else [64, 256]

    @property
    def config(self) -> dict[str, Any]:
        threads = None if self.on_gpu else 1
        return {
            "inputs": [{"shape": self.shape}],
            "batch_sizes": self.shape[:1],
            "threads": threads,
        }

    def products(self, layers: int = 8) -> Path:
        torch.manual_seed(0)
        width = self.shape[1]
        net = nn.Sequential(*(nn.Linear(width, width) for _ in range(layers)))
        return trace(self.folder / f"products{layers}.pt", net, torch.ones(1, width))

    def run(self, path: Path, config: dict[str, Any], **files: Any) -> Outcome:
        outcome = self.profiler.run(path, config, **files)
        expect(outcome.error is None, f"{outcome.error}\n{outcome.log[-2000:]}")
        return outcome


def sandbox(rig: Rig) -> str:
    isolation = rig.profiler.supervisor.isolation
    return expect(isolation, ", ".join(isolation) or "no isolation is in force")


def timing(rig: Rig) -> str:
    plain_ms, ratios = against_plain_timer(
        rig.profiler, rig.products(), rig.config, 5, "p50_latency"
    )
    ratio = statistics.median(ratios)
    # On a shared CPU this only shows that the step works; benchmarks.overhead takes the figure.
    close = abs(ratio - 1) <= 0.03 and plain_ms >= 1 if rig.on_gpu else 0.25 < ratio < 4
    timer = "CUDA events" if rig.on_gpu else "a bare loop"
    return expect(close, f"{ratio:.4f} times the {plain_ms:.3f} ms of {timer}")


def sensors(rig: Rig) -> str:
    calls = 1000 if rig.on_gpu else 5
    (point,) = rig.run(rig.products(), rig.config | {"repeat": calls, "nvtx": True}).report.points
    seen = f"clock {point.avg_gpu_clock} MHz, {point.energy_joules} J a call"
    seen += f", throttling {point.throttling}"
    if not rig.on_gpu:
        return expect(point.avg_gpu_clock is None and point.energy_joules is None, seen)
    watts = 1000 * (point.energy_joules or 0) / point.avg_latency
    return expect(100 < (point.avg_gpu_clock or 0) < 5000 and (not watts or 5 < watts < 2000), seen)


class Hungry(nn.Module):
    """Takes 128 MiB for each row, and from 4 rows on more than any device has."""

    def forward(self, x: Tensor) -> Tensor:
        size = x.size(0) * (1 << 25) if x.size(0) < 4 else 1 << 55
        return x + torch.ones(size, device=x.device).sum()


def memory(rig: Rig) -> str:
    config = {"inputs": [{"shape": [1, 4]}], "throughput_cutoff_threshold": None}
    outcome = rig.run(script(rig.folder / "hungry.pt", Hungry()), QUICK | config)
    expect(outcome.statuses == [(1, "ok"), (2, "ok"), (4, "out_of_memory")], str(outcome.statuses))
    one, two = (point.peak_memory_bytes / MIB for point in outcome.report.points[:2])
    seen = (
        f"peaks of {one:.0f} and {two:.0f} MiB for 128 and 256; batch 4 ran out and ended the sweep"
    )
    return expect(abs(one - 128) < 32 and abs(two - 256) < 32, seen)


class Baked(TextEncoder):
    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return super().forward(input_ids, attention_mask) + torch.ones(8, device=input_ids.device)


def runners(rig: Rig) -> str:
    names = [runner.name for runner in RUNNERS.values() if runner.device == rig.profiler.kind]
    path = trace(rig.folder / "text.pt", Baked(), *text_example())
    lines = []
    for kind in ("compute", "end_to_end") if rig.on_gpu else ("compute",):
        outcome = rig.run(path, QUICK | {"runners": names, "batch_sizes": [3], "timing": kind})
        expect(("device_retargeted" in outcome.warnings) == rig.on_gpu, str(outcome.warnings))
        for run in outcome.report.runners:
            line = (
                f"{run.runner} ({kind}): {run.status}, {run.reason or f'error {run.output_error}'}"
            )
            # Only a library that is not installed at all excuses a runner.
            excused = run.status == "SKIPPED" and "lacks" in run.reason
            checked = run.as_uploaded or (run.output_error is not None and run.output_error < 1e-2)
            lines.append(expect(excused or (run.status == "OK" and checked), line))
    return "\n".join(lines)


def layers(rig: Rig) -> str:
    outcome = rig.run(rig.products(), rig.config)
    report, (rows, width) = outcome.report, rig.shape
    expect(report.layer_pass and not outcome.warnings, str(outcome.warnings))
    total, latency = sum(layer.time_ms for layer in report.layers), report.points[0].p50_latency
    counted = report.layer_pass.flops == 8 * 2 * rows * width**2 and len(report.layers) >= 8
    close = abs(total / latency - 1) < 0.15 if rig.on_gpu else total > 0
    return expect(
        counted and close, f"{len(report.layers)} layers add up to {total:.3f} of {latency:.3f} ms"
    )


def comparison(rig: Rig) -> str:
    old, lines = rig.products(), []
    config = rig.config | QUICK | {"gate": {"max_slowdown_percent": 5 if rig.on_gpu else 25}}
    for new, verdict in ((old, "pass"), (rig.products(16), "fail")):
        gate = rig.run(new, config, baseline=old).report.gate
        lines.append(expect(gate.verdict == verdict, f"{gate.verdict}: {gate.checks[0].message}"))
    return "\n".join(lines)


def fixes(rig: Rig) -> str:
    config = (
        rig.config | QUICK | {"try_fixes": True, "gate": {"max_time_s": 15 if rig.on_gpu else 1}}
    )
    found = rig.run(rig.products(), config).report.fixes
    lines = [
        f"{fix.name}: {fix.status}"
        + (f", {fix.speedup:.2f} times" if fix.speedup else "")
        + (f". {fix.reason}" if fix.reason else "")
        for fix in found
    ]
    wanted = {"freeze", "torch-compile"} | (
        {"cuda-graph", "half-precision"} if rig.on_gpu else set()
    )
    measured = {fix.name for fix in found if fix.status == "measured"}
    return expect(measured >= wanted and all(f.status != "failed" for f in found), "\n".join(lines))


STEPS: list[Callable[[Rig], str]] = [
    sandbox,
    timing,
    sensors,
    memory,
    runners,
    layers,
    comparison,
    fixes,
]


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("--device", default="cuda:0", help="cuda:N, GPU-uuid or cpu")
    parser.add_argument("--step", action="append", choices=[step.__name__ for step in STEPS])
    parser.add_argument("--sandbox", default="auto", choices=["auto", "required", "off"])
    options = parser.parse_args()
    steps = [step for step in STEPS if not options.step or step.__name__ in options.step]
    missed = 0
    with (
        tempfile.TemporaryDirectory() as name,
        open_profiler(
            f"{name}/w", options.device, module=MODULE, sandbox=options.sandbox
        ) as profiler,
    ):
        print(profiler.supervisor.device.name, profiler.supervisor.versions, flush=True)
        for step in steps:
            started = time.monotonic()
            try:
                word, seen = "ok", step(Rig(profiler, Path(name)))
            except Miss as miss:
                word, seen, missed = "MISS", str(miss), missed + 1
            head = f"{word:4} {step.__name__:10} {time.monotonic() - started:4.0f} s  "
            print(head + seen.replace("\n", "\n" + " " * len(head)), flush=True)
    print(f"{len(steps) - missed} of {len(steps)} steps hold.")
    return 1 if missed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BatchgaugeError as error:
        sys.exit(str(error))
